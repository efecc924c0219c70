// An open cell is an entry in the history, so that Back closes it. The dialog itself traps the focus.
let invoker;
function show(state) {
  document.querySelector("dialog[open]")?.close();
  const dialog = document.getElementById(state?.cell);
  if (!dialog) {
    invoker?.focus();
    invoker = null;
    return;
  }
  const keys = [...dialog.querySelectorAll("[data-macro]")];
  const chosen = keys.find((each) => each.dataset.macro === state.macro);
  for (const each of keys) each.hidden = Boolean(chosen) && each !== chosen;
  for (const each of dialog.querySelectorAll(".copy")) each.textContent = "Copy";
  dialog.showModal();
}

addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.dataset.cell) {
    invoker = button;
    history.pushState({ ...button.dataset }, "");
    show(history.state);
  } else if (button?.matches(".copy")) {
    // Unlike navigator.clipboard, this also works on a page that is served without HTTPS.
    getSelection().selectAllChildren(button.previousElementSibling);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
});
addEventListener("close", ({ target }) => !target.open && history.state?.cell === target.id && history.back(), true);
// Just after this event the browser moves the focus to the section in the address, so wait for that.
addEventListener("popstate", () => setTimeout(() => show(history.state)));
show(history.state);
