package postgres

import (
	"database/sql/driver"
	"encoding/json"
	"fmt"
)

// JSON is a value in a json column.
type JSON[T any] struct{ V T }

// Value encodes it for the database.
func (j JSON[T]) Value() (driver.Value, error) {
	encoded, err := json.Marshal(j.V)
	return string(encoded), err
}

// Scan decodes a column. NULL is the zero value.
func (j *JSON[T]) Scan(column any) error {
	*j = JSON[T]{}
	switch column := column.(type) {
	case nil:
		return nil
	case []byte:
		return json.Unmarshal(column, &j.V)
	case string:
		return json.Unmarshal([]byte(column), &j.V)
	}
	return fmt.Errorf("a %T is not JSON", column)
}

// AsJSON wraps a value for a json column.
func AsJSON[T any](value T) JSON[T] { return JSON[T]{value} }
