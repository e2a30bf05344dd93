package vpn

import (
	"encoding/json"
	"flag"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// A fixed seed makes runs repeatable; -rapid.seed=0 explores.
func init() { _ = flag.Set("rapid.seed", "1") }

const (
	private   = "cHJpdmF0ZSBrZXkgb2YgdGhlIHNhbXBsZSBwcm9maWw="
	preshared = "c2hhcmVkIHNlY3JldCBvZiB0aGUgc2FtcGxlIHByb2Y="
	sample    = `[Interface]
PrivateKey = ` + private + `
Address = 10.8.0.2/24, fd00:8::2/64
DNS = 10.8.0.1, corp.test

[Peer]
PublicKey = cHVibGljIGtleSBvZiB0aGUgc2FtcGxlIHNlcnZlci4=
PresharedKey = ` + preshared + `
AllowedIPs = 10.8.0.1/24, 192.168.7.9
Endpoint = localhost:51820
`
)

func edit(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(sample) }

func TestProfilesAsPeopleSaveThem(t *testing.T) {
	want, err := ParseProfile(sample, Keys{})
	if err != nil || fmt.Sprint(want.Routes()) != "[10.8.0.0/24 192.168.7.9/32]" || len(want.addresses) != 2 {
		t.Fatal(err, want.Routes())
	}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	for name, text := range map[string]string{
		"Notepad":      "\ufeff" + edit("\n", "\r\n"),
		"PowerShell":   utf16,
		"Windows-1252": "# B\xfcro\n" + sample,
		"old Mac":      edit("\n", "\r"),
		"quoted":       edit("localhost:51820", `"localhost:51820"`),
		"web page":     "```ini\n" + edit(" ", "\u00a0", "\n", "\u200b \n\t") + "```",
		"terse":        edit(" ", "", "=\n", "\n", "AllowedIPs", "allowedips", "[Peer]", "[peer]"),
		"comments":     "; office\n" + edit("\n", " # note = 1\n"),
		"repeated":     edit(", 192", "\nAllowedIPs = 192", ", fd00", "\nAddress = fd00"),
		"wg-quick":     edit("DNS", "ListenPort = 1\nTable = off\nPostUp = a=1; b\nDNS") + "PersistentKeepalive = off",
	} {
		if got, err := ParseProfile(text, Keys{}); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %v", name, err)
		}
	}
	separate, err := ParseProfile(edit(private, "", preshared, "${PSK}"), Keys{PrivateKey: " " + private + "\n", PresharedKey: preshared})
	if !reflect.DeepEqual(separate, want) {
		t.Errorf("separate keys: %v", err)
	}
	encoded, _ := json.Marshal(want) //nolint:staticcheck // That nothing is encoded is the point.
	if shown := fmt.Sprintf("%+v, %#v, %s", want, *want, encoded); shown != "WireGuard profile, WireGuard profile, {}" {
		t.Error(shown)
	}
}

func TestMissingSecretsAreNamed(t *testing.T) {
	for text, want := range map[string][]string{
		edit("PrivateKey = "+private, ""):                   {"PrivateKey"},
		edit(preshared, "(hidden)"):                         {"PresharedKey"},
		edit(private, "YOUR_PRIVATE_KEY", preshared, "<x>"): {"PrivateKey", "PresharedKey"},
	} {
		_, err := ParseProfile(text, Keys{})
		if !slices.Equal(Missing(err), want) || fault.Code(err) != "missing_secret" || !strings.Contains(err.Error(), want[0]) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestMistakesAreExplained(t *testing.T) {
	for want, text := range map[string]string{
		"one [Interface]":                   sample[strings.Index(sample, "[Peer]"):],
		"begins with [Interface]":           "client\ndev tun\n",
		"Line 2 of the profile: PrivateKey": edit(private, private[:30]),
		"no such setting":                   edit("PrivateKey = ", ""),
		"must have one":                     "",
		"Line 4 of the profile: DNS":        edit("corp.test", "büro.test"),
		"has no Address":                    edit("Address", "#"),
		"has no Endpoint":                   edit("Endpoint", "#"),
		"has no AllowedIPs":                 edit("AllowedIPs", "#"),
		"a host and a port":                 edit(":51820", ""),
		"AllowedIPs must list":              edit("192.168.7.9", "192.168.7"),
		"longer than 256 KiB":               sample + strings.Repeat("#", 256<<10),
	} {
		if _, err := ParseProfile(text, Keys{}); fault.Code(err) != "invalid_profile" || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if _, err := ParseProfile(sample, Keys{PresharedKey: preshared[:30]}); fault.Code(err) != "invalid_key" || strings.Contains(err.Error(), preshared[:8]) {
		t.Error(err)
	}
}

func TestNoErrorQuotesAKey(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		from := rapid.IntRange(0, len(sample)).Draw(t, "from")
		to := rapid.IntRange(from, len(sample)).Draw(t, "to")
		put := rapid.SampledFrom([]string{"", "\n", "=", private, "\n" + preshared + "\n"}).Draw(t, "put")
		_, err := ParseProfile(sample[:from]+put+sample[to:], Keys{})
		message := strings.ToLower(fmt.Sprint(err))
		for piece := range slices.Chunk([]byte(strings.ToLower(private+preshared)), 8) {
			if strings.Contains(message, string(piece)) {
				t.Fatal(err)
			}
		}
	})
}
