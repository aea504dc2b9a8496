package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// Variable is a Nomad variable in the default namespace.
type Variable struct {
	Path        string
	Items       map[string]string
	CreateIndex uint64 `json:",omitempty"`
	ModifyIndex uint64
	// ModifyTime is in nanoseconds, on the leader's clock.
	ModifyTime int64 `json:",omitempty"`
}

// feature is a part of the API that old releases of Nomad lack.
type feature struct{ absence string }

var variables = &feature{absence: "Nomad has variables only from 1.4"}

// lacking reports whether an error is Nomad's answer to a path that it does not know,
// which is a 404 with no text. Once the feature has answered, that is a proxy's.
func (f *feature) lacking(c *Client, err error) bool {
	if f == nil {
		return false
	}
	if err == nil || absence().MatchString(c.classify(err).Body) {
		c.features.Store(f, true)
		return false
	}
	failure := c.classify(err)
	_, answered := c.features.Load(f)
	return !answered && failure.Status == http.StatusNotFound && failure.Body == ""
}

func variableCall(verb, path string) call {
	return call{
		what:  fmt.Sprintf("%s variable %q", verb, path),
		needs: fmt.Sprintf(`%s on that variable in namespace %q`, verb, model.DefaultNamespace),
		ours:  true,
	}
}

func variablePath(path string, pairs ...string) string {
	return withParams("/v1/var/"+path, append(pairs, "namespace", model.DefaultNamespace)...)
}

func variableQuery(path string) query[*Variable] {
	return query[*Variable]{
		call: variableCall("read", path), path: variablePath(path), optional: true, feature: variables, small: true,
		check:   object(func(v *Variable) string { return v.Path }),
		version: versionOf(func(v *Variable) uint64 { return v.ModifyIndex }),
	}
}

// Variable reads a variable, or nil if there is none.
func (c *Client) Variable(ctx context.Context, path string) (*Variable, error) {
	return variableQuery(path).get(ctx, c)
}

// WatchVariable gives a variable, or nil if there is none.
func (v *View) WatchVariable(ctx context.Context, path string) (*Variable, error) {
	e := entryFor(v, variableQuery(path), topic{}, rankNode, 0)
	err := refresh(ctx, v, e)
	return e.value, err
}

// PutVariable writes a variable if it is still at its ModifyIndex, of which 0
// means that it must not exist, and gives the new index. It fails with Conflict
// otherwise.
func (w Writer) PutVariable(ctx context.Context, variable Variable) (uint64, error) {
	var written Variable
	fresh := true
	err := w.write(ctx, variableCall("write", variable.Path), func(options *api.WriteOptions) error {
		_, err := w.client.api.Raw().Write(variablePath(variable.Path, "cas", strconv.FormatUint(variable.ModifyIndex, 10)),
			variable, &written, options)
		return err
	}, func(ctx context.Context) (bool, error) {
		now, err := variableQuery(variable.Path).once(ctx, w.client, api.QueryOptions{})
		if err != nil || now.value == nil || !maps.Equal(now.value.Items, variable.Items) {
			return false, err
		}
		written = *now.value
		fresh = false
		return true, nil
	})
	if err == nil && fresh {
		w.client.leaderSkew.Store(new(time.Until(time.Unix(0, written.ModifyTime))))
	}
	return written.ModifyIndex, err
}

// DeleteVariable removes a variable if it is still at the index.
func (w Writer) DeleteVariable(ctx context.Context, path string, index uint64) error {
	return w.write(ctx, variableCall("destroy", path), func(options *api.WriteOptions) error {
		options.Namespace = model.DefaultNamespace
		_, err := w.client.api.Variables().CheckedDelete(path, index, options)
		if _, conflict := errors.AsType[api.ErrCASConflict](err); conflict {
			return &Error{Kind: Conflict, Message: "somebody else has changed it"}
		}
		return err
	}, func(ctx context.Context) (bool, error) {
		now, err := variableQuery(path).once(ctx, w.client, api.QueryOptions{})
		return err == nil && now.value == nil, err
	})
}

// RemoveVariable removes a variable, whatever it holds.
func (w Writer) RemoveVariable(ctx context.Context, path string) error {
	return w.do(ctx, variableCall("destroy", path), func(ctx context.Context) error {
		options := &api.WriteOptions{Namespace: model.DefaultNamespace}
		_, err := w.client.api.Variables().Delete(path, options.WithContext(ctx))
		return err
	})
}

// Variables lists the variables under a prefix, without their items. It leaves out,
// without any sign, those that the token may not list.
func (c *Client) Variables(ctx context.Context, prefix string) ([]*Variable, error) {
	return query[[]*Variable]{
		call: variableCall("list", prefix+"*"), path: withParams("/v1/vars", "prefix", prefix, "namespace", model.DefaultNamespace),
		feature: variables,
		check:   objects(func(v *Variable) string { return v.Path }),
	}.get(ctx, c)
}

type withoutVariablesKey struct{}

// WithoutVariables gives a context in which every request for a variable of ours fails at
// once, as it does on a Nomad that has none.
func WithoutVariables(ctx context.Context, why string) context.Context {
	return context.WithValue(ctx, withoutVariablesKey{}, &Error{Kind: Unsupported, Message: why})
}
