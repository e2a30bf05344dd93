package document

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/internal/document/documenttest"
)

const relationshipsURL = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

// refer returns the relationships to parts, given as kinds and targets in turn. Their ids are their targets.
func refer(kindsAndTargets ...string) string {
	list := ""
	for i := 0; i < len(kindsAndTargets); i += 2 {
		list += fmt.Sprintf(`<Relationship Id="%[3]s" Type="%[1]s/%[2]s" Target="%[3]s"/>`, relationshipsURL, kindsAndTargets[i], kindsAndTargets[i+1])
	}
	return `<Relationships>` + list + `</Relationships>`
}

func word(t *testing.T, body string, more ...string) []byte {
	return documenttest.Zip(t, append(more, "_rels/.rels", refer("officeDocument", "word/document.xml"),
		"word/document.xml", `<w:document xmlns:w="w"><w:body>`+body+`</w:body></w:document>`)...)
}

func paragraph(text string) string { return `<w:p><w:r><w:t>` + text + `</w:t></w:r></w:p>` }

func TestADocumentIsReadAsItIsShown(t *testing.T) {
	file := word(t, `<w:p><w:pPr><w:tabs><w:tab/></w:tabs></w:pPr><w:r><w:t>Grü</w:t></w:r><w:r><w:t xml:space="preserve">ße &amp; </w:t></w:r>
		<w:del><w:r><w:delText>old</w:delText></w:r></w:del><w:ins><w:r><w:t>new</w:t><w:br/><w:t>a</w:t><w:tab/><w:t>b</w:t></w:r></w:ins></w:p>
		<w:tbl><w:tr><w:tc>`+paragraph("ripe")+paragraph("pears")+`</w:tc><w:tc><w:p/></w:tc><w:tc>`+paragraph("35")+`</w:tc></w:tr></w:tbl>`,
		"word/_rels/document.xml.rels", refer("footnotes", "footnotes.xml"), "word/footnotes.xml", `<notes>`+paragraph("Without tax.")+`</notes>`)
	wantText(t, textOf(t, "a.docx", file), "Grüße & new\na\tb\nripe pears\t\t35\n\n[The document's footnotes]\nWithout tax.\n")
}

func TestSlidesAreReadInTheirOrder(t *testing.T) {
	file := documenttest.Zip(t, "_rels/.rels", refer("officeDocument", "/ppt/presentation.xml"),
		"ppt/presentation.xml", `<presentation xmlns:r="`+relationshipsURL+`"><sldIdLst>
			<sldId id="256" r:id="slides/2.xml"/><sldId id="257" r:id="slides/1.xml"/></sldIdLst></presentation>`,
		"ppt/_rels/presentation.xml.rels", refer("slide", "slides/1.xml", "slide", "slides/2.xml"),
		"ppt/slides/1.xml", paragraph("Last"), "ppt/slides/2.xml", paragraph("First"),
		"ppt/slides/_rels/1.xml.rels", refer("notesSlide", "../notes/1.xml"), "ppt/notes/1.xml", paragraph("Smile"))
	wantText(t, textOf(t, "a.pptx", file), "[Slide 1 of 2]\nFirst\n\n[Slide 2 of 2]\nLast\n[Speaker's notes]\nSmile\n\n")
}

func spreadsheet(t *testing.T, properties, shared, rows string) []byte {
	return documenttest.Zip(t, "_rels/.rels", refer("officeDocument", "xl/workbook.xml"),
		"xl/workbook.xml", `<workbook xmlns:r="`+relationshipsURL+`">`+properties+`<sheets><sheet name="Sales" sheetId="1" r:id="1.xml"/></sheets></workbook>`,
		"xl/_rels/workbook.xml.rels", refer("worksheet", "1.xml", "sharedStrings", "shared.xml", "styles", "styles.xml"),
		"xl/shared.xml", `<sst>`+shared+`</sst>`, "xl/1.xml", `<worksheet><sheetData>`+rows+`</sheetData></worksheet>`,
		"xl/styles.xml", `<styleSheet><numFmts><numFmt numFmtId="164" formatCode="dd\.mm\.yyyy\ hh:mm"/><numFmt numFmtId="165" formatCode="[Red]0.00&quot; days&quot;"/></numFmts>
			<cellXfs><xf numFmtId="0"/><xf numFmtId="14"/><xf numFmtId="164"/><xf numFmtId="165"/><xf numFmtId="9"/><xf numFmtId="46"/></cellXfs></styleSheet>`)
}

func TestASheetIsReadWithItsColumnsAndDates(t *testing.T) {
	file := spreadsheet(t, "", `<si><r><t>Müller, </t></r><r><t>Ann</t></r><rPh><t>sound</t></rPh></si><si><t>a_x0009_b</t></si>`, `
		<row><c r="A1" t="s"><v>0</v></c><c r="C1" t="s"><v>1</v></c><c t="inlineStr"><is><t>next</t></is></c></row><row><c r="A2" s="1"/></row>
		<row><c s="1"><v>45352</v></c><c s="2"><v>45352.75</v></c><c s="3"><v>45352</v></c><c s="4"><v>0.07</v></c><c s="5"><v>1.5</v></c></row>
		<row><c><f>0.1+0.2</f><v>0.30000000000000004</v></c><c><f>SUM(A1:A3)</f></c><c t="b"><v>1</v></c><c t="e"><v>#DIV/0!</v></c><c><v>12345678901</v></c></row>`)
	wantText(t, textOf(t, "a.xlsx", file), "[Sheet 1 of 1: Sales]\n\"Müller, Ann\",,a\tb,next\n2024-03-01,2024-03-01 18:00:00,45352,7%,36:00:00\n"+
		"0.3,=SUM(A1:A3),TRUE,#DIV/0!,12345678901\n\n")
	wantText(t, textOf(t, "generated.xlsx", spreadsheet(t, `<workbookPr date1904="1"/><calcPr fullCalcOnLoad="1"/>`, "",
		`<row><c s="1"><v>43890</v></c><c><f>A1*2</f><v>0</v></c></row>`)), "[Sheet 1 of 1: Sales]\n2024-03-01,=A1*2\n\n")
}

func TestAnOfficeFileThatCannotBeReadWholeSaysSo(t *testing.T) {
	r := newReader()
	wantRefusal(t, r, FromBytes("a.zip", documenttest.Zip(t, "a.txt", "a")), codeUnreadable, "zip archive")
	wantRefusal(t, r, FromBytes("cut.docx", word(t, paragraph("a"))[:100]), codeUnreadable, "damaged")
	wantRefusal(t, r, FromBytes("empty.docx", word(t, `<w:p/>`)), codeUnreadable, "no text")
	wantText(t, textOf(t, "broken.docx", word(t, paragraph("start")+`<w:p>`)), "start\n\n[The rest of this file cannot be read: it is damaged, or cut short.]\n")

	repeated := spreadsheet(t, "", `<si><t>`+strings.Repeat("é", 1<<19)+`</t></si>`, strings.Repeat(`<row><c t="s"><v>0</v></c></row>`, 10_000))
	if text := textOf(t, "bomb.xlsx", repeated); len(text) > maxText+100 || !strings.HasSuffix(text, "more than 16 MiB of text.]\n") {
		t.Errorf("got %d bytes that end in %q", len(text), text[len(text)-80:])
	}
	r.maxMemory = 64 << 20
	wantRefusal(t, r, FromBytes("deep.docx", word(t, strings.Repeat("<a>", 5_000_000))), codeUnreadable, "memory")
}
