// Package settingstest adds to a test's settings the stray characters that come with copying and pasting.
package settingstest

import (
	"maps"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
)

// Pasted returns a copy with white space around each secret and address, and a slash at the end of each URL.
func Pasted(s connectortest.Settings) connectortest.Settings {
	s.Config, s.Secrets = maps.Clone(s.Config), maps.Clone(s.Secrets)
	for name, secret := range s.Secrets {
		s.Secrets[name] = " " + secret + "\r\n"
	}
	for name, value := range s.Config {
		if text, _ := value.(string); strings.Contains(text, "://") {
			s.Config[name] = " " + text + "/\n"
		} else if strings.HasPrefix(text, "127.0.0.1:") {
			s.Config[name] = " " + text + "\n"
		}
	}
	return s
}
