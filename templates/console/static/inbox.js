// The inbox page: loads the widget, renews its token, and sends without leaving the page.

import "../../inbox.js";

const widget = document.querySelector("mailsvc-inbox");
const form = document.getElementById("send");

async function pageIn(answer) {
  return new DOMParser().parseFromString(await answer.text(), "text/html");
}

// Each copy of this page has a new token, unless the session has ended.
widget.getToken = async () => {
  const answer = await fetch(location.href, { headers: { "X-Live": "1" } });
  if (answer.status >= 500) throw new Error(answer.statusText);
  return (await pageIn(answer)).querySelector("mailsvc-inbox")?.getAttribute("token");
};

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const body = new URLSearchParams(new FormData(form));
  const answer = await fetch(form.action, { method: "POST", body }).catch(() => null);
  // Posted the ordinary way, the page comes back with what is wrong.
  if (!answer?.ok || answer.url !== form.action) return form.submit();
  form.querySelector("button").ariaBusy = null;
  document.querySelector(".toast:not([id])")?.remove();
  document.body.append((await pageIn(answer)).querySelector(".toast:not([id])") ?? "");
  widget.scrollIntoView({ block: "center" });
  widget.open();
});
