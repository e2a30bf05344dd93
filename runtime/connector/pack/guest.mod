module github.com/bulkhead-host/bulkhead

go 1.26.0

require (
	github.com/fxamacker/cbor/v2 v2.10.0
	github.com/go-json-experiment/json v1.27.2
	github.com/tailscale/hujson v0.0.0-20260727124030-b80ff77dac4f
	github.com/x448/float16 v0.8.4
	github.com/yuin/goldmark v1.8.7
	go.yaml.in/yaml/v4 v4.0.0
	golang.org/x/net v0.64.0
	golang.org/x/text v0.45.0
)
