package manifest

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
)

func TestTheManualsManifestsAndLimits(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/abi.md")
	if err != nil {
		t.Fatal(err)
	}
	examples := regexp.MustCompile("(?s)```json\n(.*?)```").FindAllSubmatch(page, -1)
	if len(examples) == 0 {
		t.Error("the manual has no manifest")
	}
	for _, example := range examples {
		load(t, string(example[1]))
	}
	for i, field := range reflect.VisibleFields(reflect.TypeOf(defaults)) {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		row := fmt.Sprintf("`%s` .*\\| %d \\| %d \\|", key, reflect.ValueOf(defaults).Field(i).Int(), reflect.ValueOf(ceilings).Field(i).Int())
		if !regexp.MustCompile(row).Match(page) {
			t.Errorf("the manual has no row like %s", row)
		}
	}
}
