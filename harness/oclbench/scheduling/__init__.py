"""Many runs: planning them and spreading them over a machine."""
