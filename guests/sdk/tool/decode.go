package tool

import (
	"encoding/json"
	"errors"
	"strconv"
	"strings"
)

// decode reads arguments. JSON Schema counts 5.0 and 5e0 as integers and encoding/json does not, so on a mismatch it
// tries again with such numbers spelt plainly.
func decode(text string, into any) error {
	err := json.Unmarshal([]byte(text), into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); !ok || !strings.HasPrefix(mismatch.Value, "number ") {
		return err
	}
	var value any
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return err
	}
	plain, err := json.Marshal(respell(value))
	if err != nil {
		return err
	}
	return json.Unmarshal(plain, into)
}

func respell(value any) any {
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			value[i] = respell(item)
		}
	case map[string]any:
		for name, item := range value {
			value[name] = respell(item)
		}
	case json.Number:
		return wholeNumber(value)
	}
	return value
}

// maxDigits is the length of the largest integer in Go.
const maxDigits = 20

// wholeNumber drops the point and the exponent of a whole number. It works on the text, so no digit is lost.
func wholeNumber(number json.Number) json.Number {
	mantissa, power, hasPower := strings.Cut(strings.ToLower(string(number)), "e")
	exponent, err := strconv.ParseInt(power, 10, 16)
	if hasPower && err != nil {
		return number
	}
	unsigned, negative := strings.CutPrefix(mantissa, "-")
	whole, fraction, _ := strings.Cut(unsigned, ".")
	digits := strings.TrimRight(whole+fraction, "0")
	zeros := int(exponent) + len(whole) - len(digits)
	switch digits = strings.TrimLeft(digits, "0"); {
	case digits == "":
		return "0"
	case zeros < 0 || zeros > maxDigits:
		return number
	case negative:
		digits = "-" + digits
	}
	return json.Number(digits + strings.Repeat("0", zeros))
}
