package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
)

// namedClient is the client of a saved model. The default model's name is catalog.DefaultModel.
type namedClient struct {
	Name    string
	service service
	*model.Client
}

// clients keeps one client for each model, since a client remembers what it has learned about its server.
type clients struct {
	mu sync.Mutex
	// byRevision makes a save start a model afresh, on every replica.
	byRevision map[string]*model.Client
}

// modelsFor returns the model of a connection, or with nil that of the web roots, followed by its fallbacks.
// If that model does not exist, the error is a *model.Error: the chat must not go to a provider that nobody chose for it.
func (a *Agent) modelsFor(ctx context.Context, connection *catalog.Connection) ([]namedClient, error) {
	records, err := a.modelRecords(ctx, a.config.DB)
	if err != nil {
		return nil, err
	}
	first := catalog.DefaultModel
	if connection != nil {
		first = cmp.Or(connection.Model, first)
	}
	var chain []namedClient
	for _, name := range withFallbacks(records, first) {
		chain = append(chain, namedClient{name, modelService(name, records[name].Revision), a.clientOf(records, name)})
	}
	switch {
	case len(chain) > 0:
		return chain, nil
	case first == catalog.DefaultModel:
		return nil, &model.Error{Message: "No default model is set.", Detail: "set one on the Model page, or choose a model in the connection's settings"}
	}
	return nil, &model.Error{
		Message: "The connection's model does not exist.",
		Detail:  fmt.Sprintf("add the model %q on the Model page, or choose another in the connection's settings", first),
	}
}

// withFallbacks returns a model's name and those of its fallbacks, in order. Models may fall back on each other, and each is listed once.
func withFallbacks(records map[string]modelRecord, first string) (names []string) {
	for name := first; !slices.Contains(names, name); name = records[name].Value.Fallback {
		if _, exists := records[name]; !exists {
			break
		}
		names = append(names, name)
	}
	return names
}

// clientOf returns the client of one of the records, and drops the clients of models that were changed or removed.
func (a *Agent) clientOf(records map[string]modelRecord, name string) *model.Client {
	record := records[name]
	active, _ := a.resolve(record)
	if active.KeyErr != nil {
		return model.New(active, a.config.Transport)
	}
	a.clients.mu.Lock()
	defer a.clients.mu.Unlock()
	if a.clients.byRevision[record.Revision] == nil {
		current := map[string]*model.Client{}
		for _, r := range records {
			current[r.Revision] = a.clients.byRevision[r.Revision]
		}
		current[record.Revision] = model.New(active, a.config.Transport)
		a.clients.byRevision = current
	}
	return a.clients.byRevision[record.Revision]
}
