"""Results that come from other code, and bundles that go to reviewers."""
