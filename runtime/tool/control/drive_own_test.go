package control_test

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

func TestFilesWithTheHostsOwnCredentialsStay(t *testing.T) {
	key := []byte(strings.Repeat("\xfb\xef\xbe\x01", 8))
	l := openLinked(t, func(c *host.Config) { c.MasterKey = base64.URLEncoding.EncodeToString(key) })
	credentials := map[string]string{"admin": l.Config.AdminToken, "given": l.Config.MasterKey, "exported": base64.StdEncoding.EncodeToString(key)}
	for _, prefix := range []string{"bht", "bhc", "bhs", "bhr", "bhi", "bhx", session.TokenPrefix} {
		credentials[prefix], _ = access.NewToken(prefix)
	}
	for name, credential := range credentials {
		write(t, "Use "+credential+" here.", l.workspace, name+".txt")
	}
	write(t, "An API token begins with bht_.", l.workspace, "manual.txt")
	l.link("first")
	l.holds(l.first, "manual.txt")
}

func TestAnEditInTheWorkspaceIsNoConflictAfterTheRemoteWasChangedBack(t *testing.T) {
	l := openLinked(t)
	l.fill(l.workspace, "%d.txt", 2)
	l.link("first")
	l.saveDrive(object{"remote": t.TempDir()}).Want(200)
	write(t, "only ours", l.workspace, "0.txt")
	write(t, "ours", l.workspace, "1.txt")
	write(t, "theirs", l.first, "1.txt")
	l.saveDrive(object{"remote": l.remote}).Want(200)

	asked := l.sync().Is("preview.uploads", "1", "preview.differing", "1")
	l.confirm(asked, "").Is("conflict_count", "1")
	l.holds(l.first, "0.txt", "1.txt", "1.conflict1.txt")
	l.contentIs("only ours", l.first, "0.txt")
}
