// @ts-check
// Stands first in the page, to speak up if the rest of it never starts.

addEventListener("DOMContentLoaded", () => {
  if (document.documentElement.dataset.started) return;
  const message = document.createElement("p");
  message.id = "message";
  message.textContent = "This profile cannot be shown: the file is cut short or damaged. Get a new copy.";
  document.body.replaceChildren(message);
  performance.mark("drawn");
});
