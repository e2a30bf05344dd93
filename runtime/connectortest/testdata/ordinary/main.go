// This connector is ordinary Go code. A message names one of its cases, and the message's id is the result.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"mime/multipart"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest/testdata/ordinary/library"
)

func init() {
	slog.Warn("starting", "step", 1)
	go worker()
	sdk.Register(sdk.Connector{Open: open, Fetched: fetched, Send: func(c *sdk.Call, d sdk.Delivery) (string, error) {
		base = sdk.Setting[string](c, "base")
		name, argument, _ := strings.Cut(d.Part.Text, " ")
		return cases[name](argument)
	}})
}

func main() {}

func open(c *sdk.Call, _ sdk.Open) error {
	if sdk.Setting[bool](c, "poll") {
		c.Fetch("poll", sdk.Request{URL: sdk.Setting[string](c, "base") + "/api/poll"}, 0)
	}
	c.Running("")
	return nil
}

func fetched(_ *sdk.Call, f sdk.Fetched) error {
	if f.Error != nil {
		return f.Error
	}
	slog.Info("handling a message")
	return fmt.Errorf("it starts with %c", f.Response.Body[0])
}

var (
	base          string
	jobs, results = make(chan string), make(chan string)
	resume        = make(chan struct{})
)

func worker() {
	for path := range jobs {
		results <- fmt.Sprint(read(http.Get(base + path)))
	}
}

func read(response *http.Response, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return response.Status, err
	}
	return string(body), err
}

func post(client *http.Client, path string) (string, error) {
	return read(client.Post(base+path, "text/plain", strings.NewReader("hello")))
}

var cases = map[string]func(argument string) (string, error){
	"get":  func(path string) (string, error) { return read(http.Get(base + path)) },
	"post": func(path string) (string, error) { return post(&http.Client{}, path) },
	"own": func(path string) (string, error) {
		transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{}).DialContext}
		defer transport.CloseIdleConnections()
		return post(&http.Client{Transport: transport, Timeout: time.Minute}, path)
	},
	"clone": func(path string) (string, error) {
		return post(&http.Client{Transport: http.DefaultTransport.(*http.Transport).Clone()}, path)
	},
	"headers": func(path string) (string, error) {
		request, _ := http.NewRequest(http.MethodGet, base+path, nil)
		request.Header = http.Header{"User-Agent": {"vendor/1"}, "Accept-Encoding": {"br"}, "Connection": {"close"}, "X-Tag": {"a", "b"}, "x-tag": {"c"}}
		request.SetBasicAuth("me", "placeholder")
		return read(http.DefaultClient.Do(request))
	},
	"response": func(method string) (string, error) {
		request, _ := http.NewRequest(method, base+"/api/leak", nil)
		response, err := http.DefaultClient.Do(request)
		body, err := read(response, err)
		if err != nil {
			return "", err
		}
		return fmt.Sprint(body, "|", response.ContentLength, "|", response.Header["Link"], "|", response.Request.URL.Path), nil
	},
	"multipart": func(path string) (string, error) {
		reader, writer := io.Pipe()
		form := multipart.NewWriter(writer)
		go func() { writer.CloseWithError(errors.Join(form.WriteField("note", "piped"), form.Close())) }()
		return read(http.Post(base+path, form.FormDataContentType(), reader))
	},
	"goroutines": func(path string) (string, error) {
		var group sync.WaitGroup
		bodies := make([]string, 3)
		for i := range bodies {
			group.Go(func() {
				time.Sleep(time.Millisecond)
				bodies[i], _ = read(http.Get(fmt.Sprint(base, path, i)))
			})
		}
		group.Wait()
		return strings.Join(bodies, ","), nil
	},
	"worker": func(path string) (string, error) {
		jobs <- path
		return <-results, nil
	},
	"leave": func(path string) (string, error) {
		go func() {
			<-resume
			results <- fmt.Sprint(post(http.DefaultClient, path))
		}()
		return "", nil
	},
	"resume": func(string) (string, error) {
		resume <- struct{}{}
		return <-results, nil
	},
	"deadline": func(path string) (string, error) {
		ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
		defer cancel()
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, base+path, nil)
		_, err := read(http.DefaultClient.Do(request))
		return fmt.Sprint(errors.Is(err, context.DeadlineExceeded), os.IsTimeout(err), ctx.Err() != nil), nil
	},
	"timeout": func(path string) (string, error) {
		_, err := read((&http.Client{Timeout: 100 * time.Millisecond}).Get(base + path))
		return fmt.Sprint(os.IsTimeout(err)), nil
	},
	"cancelled": func(path string) (string, error) {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		request, _ := http.NewRequestWithContext(ctx, http.MethodPost, base+path, nil)
		return read(http.DefaultClient.Do(request))
	},
	"code": func(path string) (string, error) {
		_, err := post(http.DefaultClient, path)
		return sdk.ErrorOf(err).Code, nil
	},
	"flatten": func(path string) (string, error) {
		_, err := post(http.DefaultClient, path)
		return "", errors.New("vendor: " + err.Error())
	},
	"retry": func(key string) (string, error) {
		request, _ := http.NewRequest(http.MethodPost, base+"/api/flaky", nil)
		request.Header["Idempotency-Key"] = strings.Fields(key)
		if body, err := read(http.DefaultClient.Do(request)); err == nil {
			return body, nil
		}
		return read(http.DefaultClient.Do(request))
	},
	"ignore": func(path string) (string, error) {
		_, _ = post(http.DefaultClient, path)
		return "", errors.New("something else")
	},
	"early": func(string) (string, error) { return "", library.EarlyError },
	"dial": func(address string) (string, error) {
		_, err := net.Dial("tcp", address)
		return "", err
	},

	"zones": func(name string) (string, error) {
		zone, err := time.LoadLocation(name)
		if err != nil {
			return "", err
		}
		noon := time.Date(2026, time.July, 1, 12, 0, 0, 0, time.UTC)
		return noon.In(library.Berlin).Format("15:04 MST ") + noon.In(zone).Format("15:04 MST"), nil
	},

	"levels": func(string) (string, error) {
		slog.Debug("one")
		slog.Info("two", "room", "the lobby", "n", 2)
		slog.With("a", 1).WithGroup("g").Warn("three", slog.Group("h", "b", []byte("x")))
		slog.Log(context.Background(), slog.LevelError+4, "four\n\x1b[2Jerror: forged", "error", errors.New("no room"))
		log.Print("five")
		slog.New(slog.NewJSONHandler(os.Stderr, nil)).Warn("six")
		return "", nil
	},
	"say": func(text string) (string, error) {
		slog.Info(strings.ReplaceAll(text, "|", ""))
		return "", nil
	},
	"flood": func(text string) (string, error) {
		for range 600 {
			slog.Info(text)
		}
		panic("after the flood")
	},
	"panic": func(text string) (string, error) { panic(strings.ReplaceAll(text, "|", "")) },
	"fatal": func(string) (string, error) {
		new(sync.Mutex).Unlock()
		return "", nil
	},
}
