package envoy_test

import (
	"encoding/json"
	"os"
	"testing"

	bootstrap "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	route "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ratelimit/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	manager "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	"go.yaml.in/yaml/v4"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/spillway-go/spillway/internal/testing/assert"
)

func read(t *testing.T, file string, into any) {
	text, err := os.ReadFile(file)
	assert.OK(t, err)
	assert.OK(t, yaml.Unmarshal(text, into))
}

// validate checks every message, also those packed in a typed_config.
func validate(t *testing.T, value any, message proto.Message) {
	text, err := json.Marshal(value)
	assert.OK(t, err)
	assert.OK(t, protojson.Unmarshal(text, message))
	assert.OK(t, protorange.Range(message.ProtoReflect(), func(path protopath.Values) error {
		if inner, ok := path.Index(-1).Value.Interface().(protoreflect.Message); ok {
			if checked, ok := inner.Interface().(interface{ ValidateAll() error }); ok {
				return checked.ValidateAll()
			}
		}
		return nil
	}))
}

func TestEnvoyConfigurationFitsItsSchema(t *testing.T) {
	var config any
	read(t, "envoy.yaml", &config)
	validate(t, config, new(bootstrap.Bootstrap))
}

func TestIstioPatchesFitEnvoysSchema(t *testing.T) {
	var filter struct {
		Spec struct {
			Patches []struct {
				Patch struct{ Value map[string]any }
			} `yaml:"configPatches"`
		}
	}
	read(t, "../istio/envoyfilter.yaml", &filter)
	validate(t, filter.Spec.Patches[0].Patch.Value, new(manager.HttpFilter))
	host := filter.Spec.Patches[1].Patch.Value
	host["name"], host["domains"] = "what it is merged into", []string{"*"}
	validate(t, host, new(route.VirtualHost))
}
