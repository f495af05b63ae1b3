// The record of the run: its command, recipe, data, schema and versions.

// A line breaks before a flag, and not between the flag and its value.
function showCommand(words) {
  if (!showCard("command", words.length)) return;
  const groups = [];
  for (const word of words) {
    if (groups.length === 0 || /^'?--/.test(word)) groups.push([]);
    groups.at(-1).push(word);
  }
  byId("command").replaceChildren(
    ...groups.flatMap((group) => [html("span", {}, group.join(" ")), " "]),
  );
}

function showFacts(id, facts) {
  showCard(id, facts.length);
  fillList(byId(id), facts);
}

// Leaves out a column that is empty in all rows.
function showRows(id, headings, rows) {
  showCard(id, rows.length);
  const used = (_, i) => rows.some((cells) => cells[i]);
  fillTable(
    byId(id),
    headings.filter(used),
    rows.map((cells) => cells.filter(used)),
  );
}

let shownRecord;

// It is drawn again only if it has changed, since that clears a reader's selection.
function showRecord(record) {
  const text = JSON.stringify(record);
  if (text === shownRecord) return;
  shownRecord = text;
  showCommand(record.command);
  for (const id of ["recipe", "data", "versions"]) showFacts(id, record[id]);
  showRows("fields", ["role", "name", "holds", "from the columns"], record.fields);
  showRows("columns", ["name", "type", "encoding"], record.columns);
}
