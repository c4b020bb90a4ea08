// What each edit does to the labels, so that the page can show it before it is saved.
// The server's answer then replaces the result. Nothing here changes its arguments.

const byTime = (a, b) => a.start_s - b.start_s || a.end_s - b.end_s || (a.segment_id < b.segment_id ? -1 : 1);
const isOneHand = (a, b) => a.hand === b.hand || !a.hand || !b.hand;
const reviewed = (label) => ({ ...label, is_reviewed: true });

export const newId = () => [...crypto.getRandomValues(new Uint8Array(10))].map((n) => n.toString(16).padStart(2, "0")).join("");
export const acceptsAll = (edit) => edit.change === "accept" && !edit.segment_ids;
export const findAction = (labels, id) => labels.actions.find((action) => action.segment_id === id);

// `make` gets the actions that the edit names, and returns those that take their place.
const onActions = (make) => (labels, edit) => {
  const { segment_ids: named = [], new_ids: ids = [] } = edit;
  const old = named.map((id) => findAction(labels, id));
  if (old.includes(undefined)) return {};
  const made = make(edit, ...old).map((action, index) => ({
    ...reviewed(action),
    segment_id: ids[index] ?? action.segment_id,
    status: action.caption ? "ok" : "no_caption",
    is_uncertain: false,
  }));
  return { actions: [...labels.actions.filter((action) => !old.includes(action)), ...made].sort(byTime) };
};

const acceptAll = ({ actions, runs, outcome, rubrics, answers }) => ({
  is_complete: true,
  actions: actions.map(reviewed),
  runs: runs.map((run) => (run.quality ? reviewed(run) : run)),
  outcome: outcome?.score ? reviewed(outcome) : outcome,
  rubrics: rubrics.map(reviewed),
  answers: answers.map(reviewed),
});

function paint({ runs }, { start_s, end_s, quality }, duration) {
  const all = runs.length ? runs : [{ start_s: 0, end_s: duration }];
  const before = all.filter((run) => run.start_s < start_s).map((run) => ({ ...run, end_s: Math.min(run.end_s, start_s) }));
  const after = all.filter((run) => run.end_s > end_s).map((run) => ({ ...run, start_s: Math.max(run.start_s, end_s) }));
  return { runs: [...before, reviewed({ start_s, end_s, quality }), ...after] };
}

function grade({ rubrics }, { name, step, points }) {
  const graded = (row) => {
    const step_scores = row.steps.map((_, index) => (index === step ? points : (row.step_scores?.[index] ?? null)));
    const total = step_scores.includes(null) ? null : +step_scores.reduce((a, b) => a + b).toFixed(9);
    return reviewed({ ...row, step_scores, total });
  };
  return { rubrics: rubrics.map((row) => (row.rubric === name ? graded(row) : row)) };
}

function answer({ answers }, { name, segment_ids: [segment_id = null], value }) {
  const others = answers.filter((row) => row.question !== name || row.segment_id !== segment_id);
  return { answers: [...others, reviewed({ question: name, segment_id, value })] };
}

const EFFECTS = {
  accept: (labels, edit) => (acceptsAll(edit) ? acceptAll : onActions((_, action) => [action]))(labels, edit),
  caption: onActions(({ caption }, action) => [{ ...action, caption, skill: null, object: null }]),
  boundary: onActions(({ start_s, end_s }, action) => [{ ...action, start_s, end_s }]),
  split: onActions(({ start_s }, action) => [{ ...action, end_s: start_s }, { ...action, start_s }]),
  merge: onActions((_, a, b) => [{ ...a, end_s: Math.max(a.end_s, b.end_s), caption: a.caption ?? b.caption }]),
  add: onActions(({ start_s, end_s, caption = null }) => [{ start_s, end_s, caption, hand: null }]),
  take: (labels, edit) => (edit.new_ids ? EFFECTS.add(labels, edit) : { actions: labels.offered ?? labels.actions, offered: null, is_complete: false }),
  delete: onActions(() => []),
  outcome: (_, { score }) => ({ outcome: reviewed({ score }) }),
  quality: paint,
  grade,
  answer,
};

export function apply(labels, edit, { duration_s, reviewer }) {
  const { change, edit_id, target } = edit;
  if (change === "undo") return { ...labels, edits: labels.edits.filter((each) => each.edit_id !== target) };
  const entry = { edit_id, change, reviewer, is_complete: acceptsAll(edit) };
  return { ...labels, ...EFFECTS[change]?.(labels, edit, duration_s), edits: [...labels.edits, entry] };
}

// The model's new actions that the episode does not have, each with those that it would replace.
export function newActions({ actions, offered }) {
  const length = ({ start_s, end_s }) => end_s - start_s;
  const overlap = (a, b) => Math.min(a.end_s, b.end_s) - Math.max(a.start_s, b.start_s);
  const isSame = (a, b) => a.start_s === b.start_s && a.end_s === b.end_s && a.caption === b.caption;
  return (offered ?? [])
    .filter((action) => action.is_new && !actions.some((own) => isSame(own, action)))
    .map((action) => {
      const share = (own) => overlap(own, action) / Math.max(length(own), length(action));
      const near = actions.filter((own) => isOneHand(own, action) && overlap(own, action) > 0);
      const best = Math.max(...near.map(share));
      const isInside = (own) => overlap(own, action) > 0.5 * Math.min(length(own), length(action));
      const replaces = near.filter((own) => (best < 0.7 ? isInside(own) : share(own) === best));
      return { ...action, replaces, overlaps: near.filter((own) => !replaces.includes(own)) };
    });
}

// Of the later actions that the same hand may have done, the one that starts nearest to its end.
// The other half of a split wins a tie: it has the same caption, and is reviewed too.
export function nextOfHand({ actions }, action) {
  const unlike = (other) => (other.caption !== action.caption) + (other.is_reviewed !== action.is_reviewed);
  const distance = (other) => Math.abs(other.start_s - action.end_s) + 1e-6 * unlike(other);
  const fits = (other) => other.start_s > action.start_s && isOneHand(other, action);
  return actions.filter(fits).sort((a, b) => distance(a) - distance(b))[0];
}
