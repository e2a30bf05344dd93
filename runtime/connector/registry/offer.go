package registry

import (
	"context"
	"errors"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/standalone"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// Offer is what a module says of its operations with its default settings, no secret and no network.
type Offer struct {
	Operations []abi.Operation `json:"operations,omitempty"`
	// Unknown says why they cannot be known without a connection. It may quote the module.
	Unknown string `json:"unknown,omitempty"`
}

// OfferOf takes the results of standalone.Operations.
func OfferOf(toolset abi.Toolset, err error) (Offer, error) {
	if errors.Is(err, standalone.ErrNeedsConnection) {
		return Offer{Unknown: postgres.Text(err.Error())}, nil
	}
	return Offer{Operations: toolset.Normalized().Operations}, err
}

const notAsked = "its operations have not been read yet"

// StoredOffer returns a version's offer, which is unknown until its module has been asked. It runs no code.
func (r *Registry) StoredOffer(ctx context.Context, q sqlx.QueryerContext, v Version) (offer Offer, err error) {
	if known, ok := r.offers.Load(v.Digest); ok {
		return known.(Offer), nil
	}
	if v.Manifest.Tools == nil {
		return Offer{}, nil
	}
	var encoded []byte
	if err := sqlx.GetContext(ctx, q, &encoded, `SELECT (SELECT operations FROM connector_versions WHERE digest = $1)`, v.Digest); err != nil || encoded == nil {
		return Offer{Unknown: notAsked}, err
	}
	if err := abi.Unmarshal(encoded, &offer); err != nil {
		return offer, err
	}
	r.offers.Store(v.Digest, offer)
	return offer, nil
}

// ReadOffer asks a module that was stored without its offer, which may mean compiling it.
func (r *Registry) ReadOffer(ctx context.Context, v Version) error {
	offer, err := r.StoredOffer(ctx, r.config.DB, v)
	if err != nil || offer.Unknown != notAsked || v.Digest == Unbuilt {
		return err
	}
	wasm, err := r.Module(ctx, v.Digest)
	if err != nil {
		return err
	}
	// A module that cannot run any more must still be replaceable.
	if offer, err = r.examine(ctx, wasm, v.Manifest); fault.Code(err) != "" {
		offer.Unknown = err.Error()
	} else if err != nil {
		return err
	}
	encoded, err := abi.Marshal(offer)
	if err == nil {
		_, err = r.config.DB.ExecContext(ctx, `UPDATE connector_versions SET operations = $2 WHERE digest = $1`, v.Digest, encoded)
	}
	return err
}
