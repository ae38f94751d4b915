package store

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.yaml.in/yaml/v4"

	"github.com/spillway-go/spillway/internal/controlplane/etcdops"
	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/rules"
)

// splitLayers splits a valid override into its layers.
func splitLayers(text string) []apitypes.Layer {
	var layers []apitypes.Layer
	for _, parsed := range rules.SplitOverride(text) {
		layer := apitypes.Layer{Text: parsed.Text, Fields: parsed.Fields, Note: parsed.Note}
		if !parsed.Starts.IsZero() {
			layer.Starts = new(parsed.Starts)
		}
		if !parsed.Expires.IsZero() {
			layer.Expires = new(parsed.Expires)
		}
		layers = append(layers, layer)
	}
	return layers
}

func joinLayers(layers []apitypes.Layer) string {
	texts := make([]string, len(layers))
	for i, layer := range layers {
		texts[i] = layer.Text
	}
	return rules.JoinLayers(texts)
}

func writeLayer(layer apitypes.Layer) (string, error) {
	root := &yaml.Node{Kind: yaml.MappingNode}
	add := func(name, tag, value string) {
		root.Content = append(root.Content, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: name}, &yaml.Node{Kind: yaml.ScalarNode, Tag: tag, Value: value})
	}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(layer.Fields))) { // rate comes before burst
		switch value := layer.Fields[name].(type) {
		case string:
			add(name, "!!str", value)
		case bool, json.Number:
			add(name, "", fmt.Sprint(value))
		default:
			return "", apitypes.Errorf(http.StatusBadRequest, "%s in fields must be a number, a string or a bool", name)
		}
	}
	if layer.Starts != nil {
		add("starts", "", layer.Starts.Format(time.RFC3339Nano))
	}
	if layer.Expires != nil {
		add("expires", "", layer.Expires.Format(time.RFC3339Nano))
	}
	if layer.Note != "" {
		add("note", "!!str", layer.Note)
	}
	text, err := yaml.Marshal(root)
	return string(text), err
}

// editableLayers returns an error if text cannot be split into layers, because rewriting it would lose
// content.
func editableLayers(ref apitypes.Ref, text string) ([]apitypes.Layer, error) {
	if text == "" {
		return nil, nil
	}
	if _, err := rules.ParseOverride([]byte(text)); err != nil {
		return nil, invalid(ref.Describe()+" must be fixed or deleted first", err)
	}
	return splitLayers(text), nil
}

// AddLayer adds layer to an override. Expired layers are removed.
func (s *Store) AddLayer(ctx context.Context, author Author, ref apitypes.Ref, layer apitypes.Layer, now time.Time) (entry apitypes.Entry, err error) {
	if layer.Text, err = writeLayer(layer); err != nil {
		return entry, err
	}
	if author.Why == "" {
		author.Why = fmt.Sprintf("%.1000s", layer.Note)
	}
	return s.updateWithRetry(ctx, author, ref, func(current value) (string, error) {
		layers, err := editableLayers(s.Redact(ref), current.text)
		if err == nil && current.lease != clientv3.NoLease {
			err = s.expireWithLease(ctx, layers, current.lease, now)
		}
		if err != nil {
			return "", err
		}
		added, err := inheritFields(layer, slices.Concat(layers, s.getSharedLayers(ref)), now)
		for _, part := range slices.Backward(added) {
			layers = insertLayer(layers, part, now)
		}
		return joinLayers(layers), err
	})
}

// insertLayer puts a layer that expires before all others. A layer that does not expire replaces the
// permanent one, at once or at its start, and gives way to any that starts later. A permanent block or
// exemption that starts at once also ends the temporary layers in effect, which would hide it.
func insertLayer(layers []apitypes.Layer, layer apitypes.Layer, now time.Time) []apitypes.Layer {
	getStart := func(l apitypes.Layer) time.Time {
		if l.Starts != nil && l.Starts.After(now) {
			return *l.Starts
		}
		return now
	}
	endsTemporary := layer.Expires == nil && isInEffect(layer, now) && isBlockOrExemption(layer)
	layers = slices.DeleteFunc(layers, func(old apitypes.Layer) bool {
		if old.Expires == nil {
			return layer.Expires == nil && getStart(old).Equal(getStart(layer))
		}
		return !old.Expires.After(now) || endsTemporary && isInEffect(old, now) && !isGrant(old)
	})
	if layer.Expires != nil {
		return slices.Insert(layers, 0, layer)
	}
	index := slices.IndexFunc(layers, func(old apitypes.Layer) bool { return old.Expires == nil && getStart(old).Before(getStart(layer)) })
	if index < 0 {
		index = len(layers)
	}
	return slices.Insert(layers, index, layer)
}

// expireWithLease sets the lease's expiry time on the layers that would outlast it. Saving detaches the
// key from the lease, and those layers must not become permanent.
func (s *Store) expireWithLease(ctx context.Context, layers []apitypes.Layer, lease clientv3.LeaseID, now time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, etcdops.Timeout)
	defer cancel()
	left, err := s.client.TimeToLive(ctx, lease)
	if err != nil {
		return etcdops.ToAPIError(err)
	}
	end := now.Add(time.Duration(left.TTL) * time.Second).Truncate(time.Second).UTC()
	for i := range layers {
		if layer := &layers[i]; layer.Expires == nil || layer.Expires.After(end) {
			layer.Expires = &end
			if layer.Text, err = writeLayer(*layer); err != nil {
				return err
			}
		}
	}
	return nil
}

// DeleteLayer removes the layer at index, and deletes the override if no layer remains.
func (s *Store) DeleteLayer(ctx context.Context, author Author, ref apitypes.Ref, revision int64, index int) (apitypes.Done, error) {
	current := s.Entry(ref)
	if current.Revision != revision {
		return apitypes.Done{}, newConflictError(current, revision)
	}
	layers, err := editableLayers(current.Ref, current.Text)
	if err != nil {
		return apitypes.Done{}, err
	}
	if index >= len(layers) {
		return apitypes.Done{}, apitypes.Errorf(http.StatusBadRequest, "layer must be from 0 to %d", len(layers)-1)
	}
	layers = slices.Delete(layers, index, index+1)
	return s.Commit(ctx, author, Edit{Ref: current.Ref, Text: []byte(joinLayers(layers)), Delete: len(layers) == 0, Revision: revision})
}
