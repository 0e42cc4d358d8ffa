// The script tag in index.html draws the page and logs the impression. These are the other two events.
const element = (id) => document.getElementById(id);

// At sign-up, link the visitor to the new user. A real site gets the user's id from its own server.
element("button").onclick = () => {
  streamApp("link", `user-${Date.now()}`);
  element("button").hidden = true;
  element("save").hidden = false;
};

// Log use of the product.
element("save").onclick = () => {
  streamApp("outcome", "report_saved");
  element("status").textContent = "Saved.";
};
