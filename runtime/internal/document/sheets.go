package document

import (
	"bufio"
	"encoding/csv"
	"encoding/xml"
	"fmt"
	"math"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// maxColumns is the most that a sheet can have.
const maxColumns = 1 << 14

// workbook holds what a cell's value depends on.
type workbook struct {
	Properties struct {
		From1904 bool `xml:"date1904,attr"`
	} `xml:"workbookPr"`
	Calculation struct {
		// Pending is set by programs that cannot calculate. Some store 0 for every formula.
		Pending bool `xml:"fullCalcOnLoad,attr"`
	} `xml:"calcPr"`
	Sheets []listed `xml:"sheets>sheet"`

	sharedTexts []richText
	// numberKinds is by style.
	numberKinds []numberKind
}

type richText struct {
	Text string   `xml:"t"`
	Runs []string `xml:"r>t"`
}

var escapedCharacter = regexp.MustCompile(`_x[0-9A-Fa-f]{4}_`)

func (t richText) String() string {
	return escapedCharacter.ReplaceAllStringFunc(t.Text+strings.Join(t.Runs, ""), func(escape string) string {
		code, _ := strconv.ParseUint(escape[2:6], 16, 16) // The pattern has checked it.
		return string(rune(code))
	})
}

type cell struct {
	Address string   `xml:"r,attr"`
	Type    string   `xml:"t,attr"`
	Style   uint     `xml:"s,attr"`
	Value   string   `xml:"v"`
	Formula string   `xml:"f"`
	Inline  richText `xml:"is"`
}

// writeSheets writes each sheet as CSV, without its empty rows.
func (f officeFile) writeSheets(out *bufio.Writer, part string) error {
	if path.Ext(part) != ".xml" {
		return refusal("it is a binary workbook (.xlsb); it can be read as .xlsx or CSV")
	}
	book, err := f.readWorkbook(part)
	if err != nil {
		return err
	}
	parts := f.related(part, "worksheet")
	for index, sheet := range book.Sheets {
		fmt.Fprintf(out, "[Sheet %d of %d: %s]\n", index+1, len(book.Sheets), sheet.Name)
		// A chart can be a sheet of its own, and has no cells.
		if part, found := sheet.among(parts); found {
			if err := f.writeRows(out, book, part); err != nil {
				return err
			}
		}
		fmt.Fprintln(out)
	}
	return nil
}

func (f officeFile) readWorkbook(part string) (*workbook, error) {
	var book workbook
	var shared struct {
		Texts []richText `xml:"si"`
	}
	var styles struct {
		Formats []struct {
			ID   int    `xml:"numFmtId,attr"`
			Code string `xml:"formatCode,attr"`
		} `xml:"numFmts>numFmt"`
		Cells []struct {
			Format int `xml:"numFmtId,attr"`
		} `xml:"cellXfs>xf"`
	}
	for kind, into := range map[string]any{"sharedStrings": &shared, "styles": &styles} {
		for _, related := range f.related(part, kind) {
			if err := f.decode(related.Target, into); err != nil {
				return nil, err
			}
		}
	}
	book.sharedTexts = shared.Texts
	codes := map[int]string{}
	for _, format := range styles.Formats {
		codes[format.ID] = format.Code
	}
	for _, style := range styles.Cells {
		book.numberKinds = append(book.numberKinds, kindOf(style.Format, codes[style.Format]))
	}
	return &book, f.decode(part, &book)
}

func (f officeFile) writeRows(out *bufio.Writer, book *workbook, part string) error {
	lines := csv.NewWriter(out)
	defer lines.Flush()
	return f.walk(part, func(decoder *xml.Decoder, token xml.Token) error {
		element, starts := token.(xml.StartElement)
		if !starts || element.Name.Local != "row" {
			return nil
		}
		var row struct {
			Cells []cell `xml:"c"`
		}
		if err := decoder.DecodeElement(&row, &element); err != nil {
			return err
		}
		var fields []string
		column := 0
		for _, c := range row.Cells {
			column = max(column+1, columnOf(c.Address))
			if text, err := book.show(c); err != nil || column > maxColumns {
				return errDamaged
			} else if text != "" {
				fields = append(append(fields, make([]string, column-1-len(fields))...), text)
			}
		}
		if len(fields) == 0 {
			return nil
		}
		return lines.Write(fields)
	})
}

// columnOf returns 28 for "AB7", and 0 for a cell without an address.
func columnOf(address string) (column int) {
	for _, letter := range address {
		if letter < 'A' || letter > 'Z' || column > maxColumns {
			break
		}
		column = column*26 + int(letter-'A') + 1
	}
	return column
}

func (b *workbook) show(c cell) (string, error) {
	switch {
	case c.Type == "inlineStr":
		return c.Inline.String(), nil
	case c.Formula != "" && (c.Value == "" && c.Type != "str" || c.Value == "0" && b.Calculation.Pending):
		return "=" + c.Formula, nil // The program that wrote it did not calculate it.
	case c.Value == "":
		return "", nil
	case c.Type == "s":
		index, err := strconv.Atoi(c.Value)
		if err != nil || index < 0 || index >= len(b.sharedTexts) {
			return "", errDamaged
		}
		return b.sharedTexts[index].String(), nil
	case c.Type == "b":
		return strings.ToUpper(strconv.FormatBool(c.Value == "1")), nil
	case c.Type != "" && c.Type != "n":
		return c.Value, nil
	}
	number, err := strconv.ParseFloat(c.Value, 64)
	kind := plainNumber
	if c.Style < uint(len(b.numberKinds)) {
		kind = b.numberKinds[c.Style]
	}
	return kind.show(number, b.Properties.From1904), err
}

// numberKind is what a cell's format makes of its number. A date is stored as a count of days.
type numberKind int

const (
	plainNumber numberKind = iota
	percentage
	date
	duration
)

var (
	// decoration matches the parts of a format that are shown as they are, or choose a colour or a locale.
	decoration = regexp.MustCompile(`"[^"]*"|[\\_*].|\[[^\]]*\]`)
	elapsed    = regexp.MustCompile(`\[(h+|m+|s+)\]`)
)

// kindOf takes a format's id, and its code unless it is built in.
func kindOf(id int, code string) numberKind {
	if code == "" {
		switch {
		case id == 9 || id == 10:
			return percentage
		case id >= 18 && id <= 21 || id >= 45 && id <= 47:
			return duration
		case id >= 14 && id <= 22 || id >= 27 && id <= 36 || id >= 50 && id <= 58:
			return date
		}
	}
	code = strings.ToLower(code)
	switch letters := decoration.ReplaceAllString(code, ""); {
	case strings.ContainsAny(letters, "yd"):
		return date
	case strings.ContainsAny(letters, "hs") || elapsed.MatchString(code):
		return duration
	case strings.Contains(letters, "m"):
		return date
	case strings.Contains(letters, "%"):
		return percentage
	}
	return plainNumber
}

func (k numberKind) show(number float64, from1904 bool) string {
	const secondsInDay, lastDay = 24 * 60 * 60, 2958465
	seconds := int64(math.Round(number * secondsInDay))
	switch {
	case k == percentage:
		return digits(number*100) + "%"
	case k == plainNumber || number < 0 || number > lastDay:
		return digits(number)
	case k == duration:
		return fmt.Sprintf("%d:%02d:%02d", seconds/3600, seconds/60%60, seconds%60)
	}
	start := time.Date(1899, time.December, 30, 0, 0, 0, 0, time.UTC)
	if from1904 {
		start = time.Date(1904, time.January, 1, 0, 0, 0, 0, time.UTC)
	} else if number < 60 {
		start = start.AddDate(0, 0, 1) // The format counts a 29 February 1900.
	}
	return strings.TrimSuffix(time.Unix(start.Unix()+seconds, 0).UTC().Format(time.DateTime), " 00:00:00")
}

// digits rounds to the 15 digits that a spreadsheet shows, so that 0.1+0.2 is 0.3.
func digits(number float64) string { return strconv.FormatFloat(number, 'g', 15, 64) }
