#set document(title: [$title$])
#set page(
  paper: "a4",
  margin: (x: 2.2cm, y: 2.4cm),
  numbering: "1",
  header: align(center, $if(simulated)$text(9pt, fill: rgb("b3261e"), weight: "bold")[SIMULATED DATA: not a result on real photos]$else$text(9pt, fill: gray)[$subtitle$]$endif$),
)
#set text(font: "Libertinus Serif", size: 10.5pt)
#set par(justify: true)
#set heading(numbering: "1.1")
#show heading: set block(above: 1.5em, below: 0.9em)
#show raw: set text(size: 0.95em)
#set image(width: 100%)
#set table(stroke: (_, y) => if y == 0 { (top: 0.7pt) }, inset: (x: 4pt, y: 3pt))
#set table.hline(stroke: 0.4pt)
#show table: set text(size: 8.5pt, hyphenate: false)
#show table: set par(justify: false)
#show table: it => block(stroke: (bottom: 0.7pt), it)
#show table.cell.where(y: 0): strong
#show figure: set block(above: 1.4em, below: 1.4em)
#show figure.caption: it => block(sticky: it.kind == table, align(left, text(9pt, it)))
#show figure.where(kind: table): set figure.caption(position: top)
// Only a table too long for any page may break.
#show figure.where(kind: table): set block(breakable: true)
#show figure.where(kind: table): it => layout(size => block(breakable: measure(it, width: size.width).height > 15cm, width: 100%, it))
#let horizontalrule = line(length: 100%)
#let summary(body) = pad(x: 0.8cm, text(9.5pt, body))

#align(center)[
  #text(19pt, weight: "bold")[$title$]

  #text(12pt)[$subtitle$]
]
#v(0.5em)

$body$
