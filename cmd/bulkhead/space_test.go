package main

import "testing"

func TestFlagsSetTheLimitsOfSpace(t *testing.T) {
	t.Parallel()
	data := t.TempDir()
	wantText(t, run(t, false, nil, "serve", "--data", data, "--listen", "127.0.0.1:0", "--workspace-max-mib", "0"), "--workspace-max-mib", "from 1 to")
	p := serve(t, data, "--workspace-max-mib", "3", "--workspace-min-free-mib", "5")
	chat := p.Post("/api/v1/sessions", object{}).Want(201).Text("chat_id")
	p.Get("/api/v1/chats/"+chat).Is("workspace.space.max_workspace_bytes", "3145728", "workspace.space.min_free_bytes", "5242880")
}
