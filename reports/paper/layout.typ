#let results = json("results.json")
#let n = results.facts

#let paper(title, body) = {
  set document(title: title, date: none)
  set page(paper: "a4", margin: (x: 2.5cm, y: 2.5cm), numbering: "1")
  set text(font: "Libertinus Serif", size: 11pt, lang: "en", region: "gb")
  set par(justify: true)
  set heading(numbering: "1.1")
  set math.equation(numbering: "(1)")
  set figure(placement: auto)
  show heading: set block(above: 1.4em, below: 0.8em)
  show "TTT++": box
  show raw: set text(size: 1.02em, hyphenate: false)
  show figure.caption: it => align(left, text(9.5pt, it))
  show figure.where(kind: table): set figure.caption(position: top)
  show table: set text(size: 9pt, hyphenate: false)
  show table: set par(justify: false)
  set table(stroke: none, inset: (x: 5pt, y: 2.7pt))
  align(center, text(18pt, weight: "bold", title))
  body
}

#let ruled(names, ..cells) = table(
  table.header(table.hline(stroke: 0.7pt), ..names.map(strong), table.hline(stroke: 0.4pt)),
  ..cells,
  table.hline(stroke: 0.7pt),
)

// The first `words` columns are text, and the rest are numbers.
#let stored(name, caption, words: 1) = {
  let (columns, data) = results.tables.at(name)
  let sides = (x, _) => if x < words { left } else { right }
  figure(ruled(columns, columns: columns.len(), align: sides, ..data.flatten()), caption: caption)
}

#let plot(name, caption) = figure(image(name + ".svg", width: 100%), caption: caption)

#let claims(only: none) = {
  let titles = (
    report: [TTT++ on iWildCam @report; ours on the night cameras, pooled],
    sun: [Test-time training @sun; ours on corrupted CIFAR-10],
    noise: [Noise-robust continual adaptation @noise; our reconstruction, on corrupted CIFAR-10],
    azimi: [Adaptation on video @azimi; ours on six videos, in points of J&F],
    shanmugam: [Better aggregation of views @shanmugam; ours on Flowers-102],
  )
  let inks = ("supported": rgb("006b4f"), "same size": rgb("006b4f"), "refuted": rgb("b3261e"))
  set table(inset: (x: 3pt, y: 2.5pt))
  show table: set text(size: 8.5pt)
  ruled(
    ("claim", "published", "ours", "verdict"),
    columns: (1fr, auto, 3.5cm, auto),
    column-gutter: (0pt, 0pt, 6pt),
    align: (left, right, right, left),
    ..for (key, rows) in results.claims {
      (table.cell(colspan: 4, inset: (top: 6pt), strong(titles.at(key))),)
      for (..cells, verdict) in rows.filter(row => only == none or row.first() in only) { (..cells, text(fill: inks.at(verdict, default: luma(80)), verdict)) }
    },
  )
}
