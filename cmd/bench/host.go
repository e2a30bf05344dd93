package main

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/tidwall/gjson"
	"github.com/valyala/fasthttp"

	"github.com/bulkhead-host/bulkhead/admin"
	"github.com/bulkhead-host/bulkhead/runtime/agent"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
)

const adminToken = "the-admin-token-of-a-benchmark"

type object = map[string]any

// serve runs a host as `bulkhead serve` does, but with a dialer that reaches only loopback.
func serve(dir, name, databaseURL string) {
	defer profile(name)()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	h := must(host.Open(ctx, host.Config{
		DataDir: filepath.Join(dir, name), CacheDir: dir, DatabaseURL: databaseURL, AdminToken: adminToken,
		MasterKey: base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{7}, 32)),
		Listener:  listener.Addr().(*net.TCPAddr).AddrPort(), Network: egress.LoopbackOnly(), Engine: agent.None,
		Log: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
	}))
	defer h.Close()
	server := must(admin.New(h, "bench"))
	fmt.Println(listener.Addr())
	check(server.Serve(ctx, listener))
}

// hostProcess is a host in a child process, with its own database.
type hostProcess struct {
	dir, name, databaseURL string

	db       *postgres.DB
	process  *exec.Cmd
	client   *fasthttp.HostClient
	revision string
}

func (b *suite) startHost() *hostProcess {
	b.databases++
	s := &hostProcess{dir: b.dir, name: fmt.Sprint("host", b.databases)}
	cluster := must(postgres.Open(ctx, b.clusterURL()))
	defer cluster.Close()
	must(cluster.ExecContext(ctx, "CREATE DATABASE "+s.name))
	s.databaseURL = strings.Replace(b.clusterURL(), "/postgres?", "/"+s.name+"?", 1)
	s.start()
	return s
}

func (s *hostProcess) start() {
	s.process = childCommand("-profiles", *profiles, asHost, s.dir, s.name, s.databaseURL)
	output := must(s.process.StdoutPipe())
	check(s.process.Start())
	address := strings.TrimSpace(must(bufio.NewReader(output).ReadString('\n')))
	s.client = &fasthttp.HostClient{Addr: address, ReadTimeout: 3 * time.Minute}
	s.revision = s.get("/admin/api/connections?limit=1").Get("revision").Str
}

func (s *hostProcess) stop() {
	if s.db != nil {
		s.db.Close()
		s.db = nil
	}
	check(s.process.Process.Signal(syscall.SIGTERM))
	check(s.process.Wait())
}

// sql opens the host's database directly, to fill tables and count rows.
func (s *hostProcess) sql() *postgres.DB {
	if s.db == nil {
		s.db = must(postgres.Open(ctx, s.databaseURL))
	}
	return s.db
}

func (s *hostProcess) count(rest string) (count int) {
	check(s.sql().GetContext(ctx, &count, "SELECT count(*) FROM "+rest))
	return count
}

// request takes headers as alternating names and values. The status is 0 if no response came.
func (s *hostProcess) request(method, path string, body []byte, headers ...string) (status int, reply string) {
	request, response := fasthttp.AcquireRequest(), fasthttp.AcquireResponse()
	defer fasthttp.ReleaseRequest(request)
	defer fasthttp.ReleaseResponse(response)
	request.Header.SetMethod(method)
	request.SetRequestURI("http://" + s.client.Addr + path)
	request.Header.SetContentType("application/json")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.SetBodyRaw(body)
	if err := s.client.Do(request, response); err != nil {
		return 0, err.Error()
	}
	return response.StatusCode(), string(response.Body())
}

func (s *hostProcess) api(method, path string, body []byte) gjson.Result {
	check(ctx.Err())
	status, reply := s.request(method, path, body, "Authorization", "Bearer "+adminToken)
	expect(status/100 == 2, "%s %s: %d %s", method, path, status, reply)
	return gjson.Parse(reply)
}

func (s *hostProcess) get(path string) gjson.Result { return s.api(http.MethodGet, path, nil) }

func (s *hostProcess) post(path string, body object) gjson.Result {
	return s.api(http.MethodPost, path, must(json.Marshal(body)))
}

// save saves a connection, and returns its resulting status.
func (s *hostProcess) save(id string, edit object) string {
	edit["revision"] = s.revision
	saved := s.api(http.MethodPut, "/admin/api/connections/"+id, must(json.Marshal(edit)))
	s.revision = saved.Get("revision").Str
	return saved.Get("connector_status").Str
}

func (s *hostProcess) connect(id string, edit object) {
	edit["enabled"] = true
	s.save(id, edit)
	await(id+" runs", func() bool { return s.get("/admin/api/connections/"+id).Get("status").Str == "running" })
}
