package business

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// requestHash identifies what a call asks for, with the route as the agent named it.
func requestHash(route, tool string, arguments []byte) []byte {
	hash := sha256.Sum256(fmt.Appendf(nil, "%q%q%s", route, tool, arguments))
	return hash[:]
}

// respellNumbers gives equal numbers one spelling, in place.
func respellNumbers(value any) any {
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			value[i] = respellNumbers(item)
		}
	case map[string]any:
		for name, item := range value {
			value[name] = respellNumbers(item)
		}
	case json.Number:
		return respell(value)
	}
	return value
}

// respell writes a number as its significant digits and an exponent. It works on the text, so no digit is lost.
func respell(number json.Number) json.Number {
	mantissa, power, hasPower := strings.Cut(strings.ToLower(number.String()), "e")
	exponent, err := strconv.ParseInt(power, 10, 32)
	if hasPower && err != nil {
		return number // The check of the arguments refuses such an exponent.
	}
	sign := ""
	if mantissa[0] == '-' {
		sign, mantissa = "-", mantissa[1:]
	}
	whole, fraction, _ := strings.Cut(mantissa, ".")
	digits := strings.TrimRight(whole+fraction, "0")
	exponent += int64(len(whole) - len(digits))
	if digits = strings.TrimLeft(digits, "0"); digits == "" {
		return "0"
	}
	return json.Number(fmt.Sprintf("%s%se%d", sign, digits, exponent))
}
