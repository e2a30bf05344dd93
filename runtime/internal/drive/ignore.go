package drive

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/textfile"
)

const (
	ignoreFile     = ".driveignore"
	maxIgnoreBytes = 64 << 10
)

// keyNames are the names of files that usually hold keys. keys.go judges the others, and *.key, by their content.
var keyNames = []string{
	"*.env", "*.env.*", "*.pem", "*.p12", "*.pfx", "*.p8", "*.ppk", "*.jks", "*.keystore", "*.kdbx", "*.keytab", "*.ovpn",
	"*.tfstate", "*.tfstate.backup", "*.tfvars", "*_key", "id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*",
	"kubeconfig", "*.kubeconfig", "rclone.conf", "credentials.json", "client_secret*.json", "*service?account*.json",
	"secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml",
}

// rules say which names are not synced, in either direction. Case is ignored because some file systems ignore it.
type rules struct {
	// ignored is nil if .driveignore lists nothing.
	ignored *regexp.Regexp
	// filters keep rclone from listing deep into folders that are not synced. They only save time.
	filters string
	// hasNegation says that a line began with !, which is not supported.
	hasNegation bool
}

// reasonFor returns why a name is not synced, or "". It does not look at the folders that the name is in.
func (r rules) reasonFor(name string) Reason {
	base := strings.ToLower(path.Base(name))
	switch {
	case strings.HasPrefix(base, ".") || path.Ext(base) == partialSuffix:
		return Dotfile
	case !portable(name):
		return Unportable
	case strings.EqualFold(name, "INSTRUCTIONS.md") || strings.EqualFold(name, "MEMORY.md"):
		return AgentNotes
	case base == "node_modules":
		return Dependencies
	case r.ignored != nil && r.ignored.MatchString(name):
		return Ignored
	}
	for _, pattern := range keyNames {
		if matches, _ := path.Match(pattern, base); matches {
			return KeyName
		}
	}
	return ""
}

// portable reports whether a name fits a file system, and comes through rclone unchanged.
// rclone writes a control character as its picture, and quotes a real picture with U+201B.
func portable(name string) bool {
	base := path.Base(name)
	return len(name) <= 2048 && len(base) <= 255 && base != "．" && base != "．．" && !strings.ContainsFunc(name, func(r rune) bool {
		return unicode.IsControl(r) || r == utf8.RuneError || r == '\u201b' || r >= '\u2400' && r <= '\u2421'
	})
}

// readRules fails if .driveignore cannot be read, since syncing without it could upload private files.
func readRules(workspace *os.Root) (rules, error) {
	text, err := readIgnoreFile(workspace)
	if err != nil {
		return rules{}, fault.New(fault.Invalid, "invalid_driveignore", "%s must be a readable file of at most 64 KiB, and not a symlink.", ignoreFile)
	}
	var r rules
	var patterns []string
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(textfile.Decode(text)), "\n") {
		line = strings.TrimSpace(line)
		r.hasNegation = r.hasNegation || strings.HasPrefix(line, "!")
		if line == "" || line[0] == '#' || line[0] == '!' {
			continue
		}
		pattern := globToRegexp(line)
		if _, err := regexp.Compile(pattern); err != nil || strings.ContainsFunc(line, isNotText) {
			return rules{}, fault.New(fault.Invalid, "invalid_driveignore",
				"Line %d of %s is not a pattern in UTF-8, such as *.log or build/.", i+1, ignoreFile)
		}
		patterns = append(patterns, pattern)
	}
	r.filters = "- .*/*/**\n- node_modules/*/**\n"
	for _, pattern := range patterns {
		r.filters += fmt.Sprintf("- /{{(?is:%s)}}/*/**\n", pattern)
	}
	if len(patterns) > 0 {
		r.ignored, err = regexp.Compile("^(?is:" + strings.Join(patterns, "|") + ")$")
	}
	return r, err
}

func isNotText(r rune) bool { return r == utf8.RuneError || r != '\t' && unicode.IsControl(r) }

func readIgnoreFile(workspace *os.Root) (string, error) {
	info, err := workspace.Lstat(ignoreFile)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxIgnoreBytes {
		return "", fs.ErrInvalid
	}
	file, err := openRegular(workspace, ignoreFile)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxIgnoreBytes))
	return string(text), err
}

var globToken = regexp.MustCompile(`\*\*/|\*+|\[[^\]\[{}\\]+\]|\\.|.`)

// globToRegexp translates a .gitignore pattern. A slash anywhere but at its end anchors it at the root.
func globToRegexp(glob string) string {
	glob = strings.TrimRight(glob, "/")
	pattern := "(?:.*/)?"
	if strings.Contains(glob, "/") {
		pattern, glob = "", strings.TrimPrefix(strings.TrimPrefix(glob, "./"), "/")
	}
	return pattern + globToken.ReplaceAllStringFunc(glob, func(token string) string {
		switch {
		case token == "**/":
			return "(?:.*/)?"
		case token == "*":
			return "[^/]*"
		case token[0] == '*':
			return ".*"
		case token == "?":
			return "[^/]"
		case token[0] == '[' && len(token) > 1:
			return strings.Replace(token, "[!", "[^", 1)
		case token[0] == '\\' && len(token) > 1:
			token = token[1:]
		}
		if token == "{" || token == "}" { // these would end rclone's {{ }}
			return fmt.Sprintf(`\x%x`, token)
		}
		return regexp.QuoteMeta(token)
	})
}
