"use strict";

// What is typed into a form is kept in the tab until that form is saved or cancelled, whatever else is pressed.
const pool = new URLSearchParams(location.search).get("name");
const keyOf = (form) => JSON.stringify([pool, form.elements.action.value, form.elements.subject.value]);
const typedInto = (form) => JSON.parse(sessionStorage.getItem(keyOf(form))) ?? {};

// The second half of a double click may land on the next page, where another button lies under the pointer.
addEventListener("click", (event) => event.detail > 1 && event.target.closest("button, a") && event.preventDefault());

addEventListener("input", ({ target: { form, name } }) => {
  sessionStorage.setItem(keyOf(form), JSON.stringify({ ...typedInto(form), [name]: new FormData(form).getAll(name) }));
});
addEventListener("submit", ({ target }) => sessionStorage.setItem("sent", keyOf(target)));
for (const link of document.querySelectorAll("form .cancel")) {
  link.addEventListener("click", () => sessionStorage.removeItem(keyOf(link.closest("form"))));
}

if (document.body.classList.contains("accepted")) sessionStorage.removeItem(sessionStorage.getItem("sent"));
sessionStorage.removeItem("sent");

// A form that was refused comes back from the service with what was typed.
for (const form of document.querySelectorAll("form:not(.refused)")) {
  const typed = typedInto(form);
  for (const field of [...form.elements].filter(({ name }) => Object.hasOwn(typed, name))) {
    if (field.matches("[type=radio], [type=checkbox]")) field.checked = typed[field.name].includes(field.value);
    else [field.value] = typed[field.name];
    form.closest("details")?.setAttribute("open", "");
  }
}
