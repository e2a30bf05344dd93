package access

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestTheManualSaysWhatEachRoleMayDo(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/security.md")
	if err != nil {
		t.Fatal(err)
	}
	var held []Permission
	for _, role := range Roles {
		for _, p := range role.Adds() {
			if row := fmt.Sprintf("| `%s` | `%s` | %s |", role, p, p.Meaning()); p.Meaning() == "" || !strings.Contains(string(manual), row) {
				t.Errorf("docs/security.md lacks the row\n%s", row)
			}
		}
		if held = append(held, role.Adds()...); len(held) != len(role.Permissions()) {
			t.Errorf("%s does not have all the permissions of the role below it", role)
		}
	}
}
