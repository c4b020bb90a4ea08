document.querySelector(".filters")?.addEventListener("change", ({ target }) => {
  if (target.matches("select")) target.form.requestSubmit();
});

// Back shows the page as it was left, with the choice that led away from it.
addEventListener("pageshow", () => document.querySelector(".filters")?.reset());
