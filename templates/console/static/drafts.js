// Keeps what is typed into a form until it is saved: through other buttons, links, reloads and a
// lapsed sign-in. Drafts belong to the browser's tab, and signing out deletes them.
//
// A secret is stored only for the moment that another page takes to load. Leaving it behind in any
// other way asks first.

const PREFIX = "mailsvc.draft ";
const SUBMITTED = "mailsvc.submitted";
const wasPosted = "address" in document.documentElement.dataset;
const store = usableStorage();
let isLeaving = false;

function usableStorage() {
  try {
    return sessionStorage;
  } catch {
    return null; // The browser allows none, so leaving asks first.
  }
}

function fieldsOf(form) {
  return [...form.elements].filter(
    (field) => field.name && field.matches("input:not([type=hidden]), textarea, select"),
  );
}

const isSecret = (field) => field.type === "password" || "secret" in field.dataset;
const isBox = (field) => field.type === "checkbox";
const nameOf = (field) => (isBox(field) ? `${field.name} ${field.value}` : field.name);
const valueOf = (field) => (isBox(field) ? field.checked : field.value);

function shownValue(field) {
  if (isBox(field)) return field.defaultChecked;
  if (!field.options) return field.defaultValue;
  return ([...field.options].find((option) => option.defaultSelected) ?? field.options[0])?.value;
}

// Forms may share an action, as a recipient's rules do.
function keyOf(form) {
  const about = [...form.querySelectorAll("[name^=of_]")].map((field) => field.value);
  return PREFIX + JSON.stringify([form.getAttribute("action"), fieldsOf(form)[0].name, ...about]);
}

function isKept(form) {
  return form.matches("[method=post]:not([data-no-draft])") && fieldsOf(form).length > 0;
}

const read = (form) => JSON.parse(store?.getItem(keyOf(form)) ?? "{}");

// For each form that came back from a post, the fields that its page shows but has not saved.
const echoed = new Map();

function edited(form) {
  return fieldsOf(form).filter(
    (field) => valueOf(field) !== shownValue(field) || echoed.get(form)?.has(nameOf(field)),
  );
}

function keep(form, { withSecrets = false } = {}) {
  const fields = edited(form).filter((field) => withSecrets || !isSecret(field));
  const draft = { fields: Object.fromEntries(fields.map((each) => [nameOf(each), valueOf(each)])) };
  // Its rows differ from the saved ones, so only the service can draw it again.
  if (form.dataset.rows === "unsaved") draft.post = [...new FormData(form)];
  try {
    if (fields.length || draft.post) store.setItem(keyOf(form), JSON.stringify(draft));
    else store.removeItem(keyOf(form));
    return true;
  } catch {
    return !fields.length; // The storage is full or forbidden.
  }
}

function postAgain(form, pairs) {
  const token = form.elements._csrf_token.value;
  const fields = [...pairs.filter(([name]) => name !== "_csrf_token"), ["_csrf_token", token], ["edit", "show"]];
  const again = Object.assign(document.createElement("form"), { method: "post", hidden: true });
  again.action = form.getAttribute("action");
  for (const [name, value] of fields) {
    again.append(Object.assign(document.createElement("input"), { type: "hidden", name, value }));
  }
  store.setItem(SUBMITTED, keyOf(form));
  isLeaving = true;
  document.body.appendChild(again).submit();
}

// Returns whether it put back anything that is worth saving.
function restore(form, isEchoed) {
  const { fields = {}, post } = read(form);
  if (post && !wasPosted) return postAgain(form, post);
  if (isEchoed) echoed.set(form, new Set(Object.keys(fields)));
  let restored = false;
  for (const field of fieldsOf(form)) {
    const typed = fields[nameOf(field)];
    if (typed === undefined || typed === valueOf(field) || (isEchoed && !isSecret(field))) continue;
    field[isBox(field) ? "checked" : "value"] = typed;
    field.closest("details")?.setAttribute("open", "");
    restored ||= !isEchoed && !("scratch" in field.dataset) && !field.closest("[popover]");
  }
  keep(form);
  return restored;
}

const forms = () => [...document.forms].filter(isKept);

function keepAll() {
  isLeaving = forms().map((form) => keep(form, { withSecrets: true })).every(Boolean);
}

function forget(keys) {
  for (const key of keys) store?.removeItem(key);
}

const submitted = store?.getItem(SUBMITTED);
forget([SUBMITTED]);
// A saved form leads to a notice or a new secret. An error or the sign-in page leaves its draft.
const wasSaved = document.querySelector(wasPosted ? "#secret" : ".toast:not([id])");
if (submitted && wasSaved) forget([submitted]);
if (forms().filter((form) => restore(form, wasPosted && keyOf(form) === submitted)).length) {
  document.getElementById("restored").hidden = false;
}

document.addEventListener("input", ({ target }) => {
  isLeaving = false;
  if (target.form && isKept(target.form)) keep(target.form);
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (event.defaultPrevented || event.submitter?.formTarget || form.method !== "post") return;
  if (form.id === "sign-out") {
    forget(Object.keys(store ?? {}).filter((key) => key.startsWith("mailsvc.")));
    isLeaving = true;
    return;
  }
  keepAll();
  if (!isKept(form)) return;
  store?.setItem(SUBMITTED, keyOf(form));
  isLeaving = true;
});

document.addEventListener("click", ({ target }) => {
  if (!("discard" in target.dataset)) return;
  forget(forms().map(keyOf));
  isLeaving = true;
  location.replace(location.pathname + location.search);
});

// Sent by console.js, before it goes to the sign-in page.
addEventListener("mailsvc:lapsed", keepAll);

addEventListener("beforeunload", (event) => {
  if (isLeaving) return;
  const hasSecret = (form) => edited(form).some((field) => isSecret(field) && field.value);
  if (forms().some((form) => hasSecret(form) || !keep(form))) event.preventDefault();
});
