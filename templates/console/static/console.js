// Live updates, the live preview and the theme switch. Every page also works without this script.
"use strict";

const root = document.documentElement;
const LIVE_MS = 2500;
const TYPING_MS = 350;

root.classList.add("has-script");
remembered((storage) => {
  if (storage.theme) root.dataset.theme = storage.theme;
});
// After a POST, put the page's own URL in the address bar, so that a reload doesn't post again.
if (root.dataset.address) history.replaceState(null, "", root.dataset.address);

function remembered(use) {
  try {
    use(localStorage);
  } catch {
    // The browser allows no storage.
  }
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = theme;
  remembered((storage) => (storage.theme = theme === system ? "" : theme));
}

async function copy(button) {
  const source = document.getElementById(button.dataset.copy);
  getSelection().selectAllChildren(source);
  // There is no clipboard over plain HTTP.
  if (navigator.clipboard) await navigator.clipboard.writeText(source.textContent);
  else document.execCommand("copy");
  button.textContent = "Copied";
}

function isInUse(region) {
  const selection = getSelection();
  return (
    region.querySelector(":popover-open, input:checked, select:focus, :focus-visible, :active") ||
    (!selection.isCollapsed && region.contains(selection.anchorNode))
  );
}

async function update(regions) {
  const answer = await fetch(location.href, { headers: { "X-Live": "1" } });
  if (answer.redirected) {
    dispatchEvent(new Event("mailsvc:lapsed"));
    return location.assign(answer.url);
  }
  if (answer.status >= 500) throw new Error(answer.statusText);
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  for (const region of regions) {
    const fresh = page.getElementById(region.id);
    if (fresh && !fresh.isEqualNode(region) && !isInUse(region)) region.replaceWith(fresh);
  }
}

async function keepLive() {
  const regions = document.querySelectorAll("[data-live]");
  // Don't poll while a new secret is shown: rotating a key may end this session, and the
  // redirect to the sign-in page would hide the secret.
  if (!regions.length || document.getElementById("secret")) return;
  if (!document.hidden) {
    const offline = document.getElementById("offline");
    await update(regions).then(
      () => (offline.hidden = true),
      () => (offline.hidden = false),
    );
  }
  setTimeout(keepLive, LIVE_MS);
}

// Each preview loads in a new frame behind the old one: nothing flickers, and Back still works.
function previewAsTyped(editor) {
  const refresh = document.getElementById("refresh");
  const frames = editor.querySelector(".frames");
  let timer;
  let count = 0;

  function preview() {
    const shown = frames.firstElementChild;
    const frame = shown.cloneNode();
    shown.nextElementSibling?.remove();
    frame.removeAttribute("src");
    frame.name = refresh.formTarget = `preview-${++count}`;
    frames.append(frame);
    frame.addEventListener("load", () => shown.remove(), { once: true });
    editor.requestSubmit(refresh);
  }

  refresh.hidden = true;
  editor.addEventListener("input", (event) => {
    if (event.target.dataset.enter) return;
    clearTimeout(timer);
    timer = setTimeout(preview, TYPING_MS);
  });
  editor.addEventListener("submit", (event) => {
    if (event.submitter !== refresh) clearTimeout(timer);
  });
  // The fields hold a draft, which the frame has not seen.
  if (root.dataset.address || "unseen" in editor.dataset || !document.getElementById("restored").hidden) preview();
}

// The link back to a list leads to the search and the page that this tab last had there.
function keepPlace() {
  const parent = document.querySelector("a.parent");
  try {
    if (parent) parent.search ||= sessionStorage[`mailsvc.place ${parent.pathname}`] ?? "";
    sessionStorage[`mailsvc.place ${location.pathname}`] = location.search;
  } catch {
    // The browser allows no storage.
  }
}

document.addEventListener("DOMContentLoaded", () => {
  const editor = document.getElementById("editor");
  if (editor) previewAsTyped(editor);
  keepPlace();
  document.querySelector("[popover]:has([aria-invalid])")?.showPopover();
  const current = document.querySelector(".sidebar [aria-current]");
  if (current) current.parentElement.scrollLeft = current.offsetLeft - innerWidth / 3;
  setTimeout(keepLive, LIVE_MS);
});

document.addEventListener("click", ({ target }) => {
  if (target.closest("[data-theme-switch]")) switchTheme();
  if (target.dataset.copy) copy(target);
});

document.addEventListener("change", ({ target }) => {
  if ("submit" in target.dataset) target.form.requestSubmit();
  if (target.dataset.tickAll) {
    for (const box of document.getElementsByName(target.dataset.tickAll)) box.checked = target.checked;
  }
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const search = document.querySelector("input[type=search]");
  if (key === "/" && search && !target.matches("input, textarea, select")) {
    event.preventDefault();
    search.select();
  } else if (key === "Enter" && target.dataset.enter) {
    event.preventDefault();
    document.getElementById(target.dataset.enter).click();
  }
});

// A test mail can take a while. Its button shows that, and a second press sends no second mail.
document.addEventListener("submit", (event) => {
  const button = event.submitter;
  if (!button || button.formTarget || event.target.method !== "post") return;
  if (button.ariaBusy) return event.preventDefault();
  button.ariaBusy = "true";
  setTimeout(() => (button.ariaBusy = null), 15_000);
});

addEventListener("pageshow", () => {
  for (const button of document.querySelectorAll("[aria-busy]")) button.ariaBusy = null;
});
