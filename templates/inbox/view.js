// The widget's words, and the elements that show them. Nothing here parses HTML: all text is text.

const WORDS = {
  title: "Notifications",
  bellUnread: "Notifications, {count} unread",
  show: "Show",
  all: "Inbox",
  unread: "Unread",
  archived: "Archived",
  markAllRead: "Mark all as read",
  markRead: "Mark as read",
  markUnread: "Mark as unread",
  archive: "Archive",
  restore: "Move to inbox",
  preferences: "Preferences",
  close: "Close",
  older: "Show older",
  more: "Show more",
  less: "Show less",
  warning: "Warning",
  critical: "Critical",
  loading: "Loading…",
  emptyAll: "No notifications",
  emptyAllHint: "New ones will appear here.",
  emptyUnread: "You're all caught up",
  emptyUnreadHint: "There is nothing unread.",
  emptyArchived: "Nothing archived",
  emptyArchivedHint: "What you archive is kept here.",
  offline: "Not connected",
  offlineHint: "This may be out of date.",
  loadFailed: "Couldn't load notifications",
  loadFailedHint: "Check your connection.",
  saveFailed: "Couldn't save that change",
  signedOut: "Your session has ended",
  signedOutHint: "Reload the page to see new notifications.",
  retry: "Try again",
  arrived: "New notification: {title}",
};

const circle = (radius) => {
  const arc = `a${radius} ${radius} 0 1 0`;
  return `M${12 - radius} 12${arc} ${2 * radius} 0${arc} ${-2 * radius} 0`;
};
const BOX = "M3.5 5h17v4h-17zM5 9v9a1.5 1.5 0 0 0 1.5 1.5h11A1.5 1.5 0 0 0 19 18V9";
const ICONS = {
  bell: "M6 10a6 6 0 0 1 12 0v3.5l1.8 3.5H4.2L6 13.5zM10 20.2a2.5 2.5 0 0 0 4 0",
  check: "M5 12.5l4.5 4.5L19 7.5",
  checks: "M2.5 12.5L7 17l9-9.5M12.5 16.5l.5.5 9-9.5",
  dot: `${circle(7.5)}${circle(1.2)}`,
  archive: `${BOX}M10 13h4`,
  restore: `${BOX}M12 17v-5M9.5 14l2.5-2.5 2.5 2.5`,
  sliders: "M4 8h8M17 8h3M4 16h3M12 16h8M12 8a2.5 2.5 0 1 0 5 0 2.5 2.5 0 1 0-5 0M7 16a2.5 2.5 0 1 0 5 0 2.5 2.5 0 1 0-5 0",
  close: "M6.5 6.5l11 11M17.5 6.5l-11 11",
  warning: "M12 4l9 15.5H3zM12 10.5v3.5M12 16.8v.1",
  critical: `${circle(8.5)}M12 7.5v5.5M12 16.3v.1`,
};
const UNITS = [
  ["day", 86_400_000],
  ["hour", 3_600_000],
  ["minute", 60_000],
];
const WEEK_MS = 7 * 86_400_000;

function make(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter(Boolean));
  return element;
}

function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}

// `action` says what a click does, and finds the same control again after a redraw.
function button(action, attributes, ...children) {
  return make("button", { type: "button", "data-action": action, ...attributes }, ...children);
}

function tool(action, picture, label, attributes = {}) {
  const named = { class: "tool", "aria-label": label, title: label };
  return button(action, { ...named, ...attributes }, icon(picture));
}

// Null for anything but an http or https URL.
function webUrl(written, base) {
  try {
    const url = new URL(written, base);
    return written && ["http:", "https:"].includes(url.protocol) ? url.href : null;
  } catch {
    return null;
  }
}

function ago(moment, locale) {
  const age = Date.now() - moment;
  if (age >= WEEK_MS) return moment.toLocaleDateString(locale, { dateStyle: "medium" });
  const [unit, size] = UNITS.find(([, size]) => age >= size) ?? ["second", Infinity];
  // "Yesterday" would be a guess, since a day here is 24 hours.
  const numeric = unit === "second" ? "auto" : "always";
  return new Intl.RelativeTimeFormat(locale, { numeric }).format(-Math.floor(age / size), unit);
}

function itemRow(item, say, locale) {
  const isUnread = !item.read && !item.archived;
  const href = webUrl(item.url);
  const moment = new Date(item.created_at);
  const id = `title-${item.id}`;
  const about = { "aria-describedby": id };
  const title = href ? make("a", { href, "data-action": "open" }, item.title) : item.title;
  const severity = ["warning", "critical"].find((each) => each === item.severity);
  const tools = item.archived
    ? [tool("unread", "restore", say("restore"), about)]
    : [
        item.read
          ? tool("unread", "dot", say("markUnread"), about)
          : tool("read", "check", say("markRead"), about),
        tool("archive", "archive", say("archive"), about),
      ];
  return make(
    "li",
    { class: isUnread ? "unread" : "", part: isUnread ? "item unread" : "item" },
    isUnread && make("span", { class: "mark", role: "img", "aria-label": say("unread") }),
    make("h3", { id, dir: "auto" }, title),
    item.body && make("p", { class: "body", dir: "auto" }, item.body),
    make(
      "div",
      { class: "foot" },
      severity && make("span", { class: `severity ${severity}` }, icon(severity), say(severity)),
      make("time", { datetime: item.created_at, title: moment.toLocaleString(locale) }),
      item.body &&
        button("expand", { class: "text", "aria-expanded": false, hidden: "", ...about }, say("more")),
    ),
    make("div", { class: "tools" }, ...tools),
  );
}

function placeholder(picture, heading, hint, ...more) {
  return make(
    "div",
    { class: "placeholder" },
    make("span", { class: "picture" }, icon(picture)),
    make("h3", {}, heading),
    make("p", {}, hint),
    ...more,
  );
}

function skeleton(label) {
  const rows = [1, 2, 3].map(() => make("div", {}, make("i", {}), make("i", {}), make("i", {})));
  return make("div", { class: "skeleton" }, make("span", { class: "unseen" }, label), ...rows);
}
