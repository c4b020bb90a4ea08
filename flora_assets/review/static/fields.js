// The panel's text fields. Each names the edit that it makes, and keeps its text over a reload.
export class Fields {
  constructor(panel, storageKey, onEdit) {
    Object.assign(this, { panel, storageKey });
    panel.addEventListener("input", ({ target }) => {
      sessionStorage.setItem(storageKey, JSON.stringify({ edit: target.dataset.edit, text: target.value }));
    });
    panel.addEventListener("keydown", (event) => {
      if (!this.isTyping || event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
      if (event.key === "Escape") event.target.value = event.target.defaultValue;
      event.preventDefault();
      event.stopPropagation();
      event.target.blur();
    });
    panel.addEventListener("focusout", ({ target }) => {
      // Switching to another window leaves the field active, and its text unfinished.
      if (target.type !== "textarea" || target === document.activeElement) return;
      const [text, isChanged] = [target.value.trim().replaceAll(/\s+/g, " "), Boolean(this.draft)];
      sessionStorage.removeItem(storageKey);
      if (isChanged && text !== target.defaultValue) onEdit({ ...JSON.parse(target.dataset.edit), [target.name]: text });
    });
  }

  get isTyping() {
    return document.activeElement.type === "textarea";
  }

  get draft() {
    return JSON.parse(sessionStorage.getItem(this.storageKey));
  }

  restoreDraft() {
    const { edit, text } = this.draft ?? {};
    const field = [...this.panel.querySelectorAll("textarea")].find(({ dataset }) => dataset.edit === edit);
    if (!field) return sessionStorage.removeItem(this.storageKey);
    field.focus();
    field.value = text;
  }
}
