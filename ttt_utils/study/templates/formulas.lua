-- The document's formulas alone, a page each, for typst to draw. MathML would need a maths font on the reader's machine.
function Pandoc(document)
  local pages = pandoc.Blocks({})
  document:walk({
    Math = function(formula)
      pages:extend({ pandoc.Plain(formula), pandoc.RawBlock("typst", "#pagebreak(weak: true)") })
    end,
  })
  return pandoc.Pandoc(pages)
end
