version: "2"
run:
  build-tags: [external, slow]
linters:
  default: standard
  enable: [depguard, errorlint, misspell, nolintlint, unconvert]
  settings:
    misspell:
      ignore-rules: [cancelled, cancelling]
    depguard:
      rules:
        # The rule language depends only on the standalone packages.
        rules:
          files: ["**/pkg/rules/**", "**/internal/rules/**", "**/internal/ruleparse/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/spillway-go/spillway/pkg/limiter
            - github.com/spillway-go/spillway/pkg/rules/ruletypes
            - github.com/spillway-go/spillway/internal/rules$
            - github.com/spillway-go/spillway/internal/ruleparse
            - github.com/spillway-go/spillway/internal/request/address
            - github.com/spillway-go/spillway/internal/request/fields
          deny:
            - pkg: github.com/spillway-go/spillway
            - pkg: go.etcd.io
            - pkg: github.com/redis
            - pkg: github.com/gin-gonic
            - pkg: github.com/prometheus
        # A framework is linked only by the programs that import its adapter.
        frameworks:
          files: ["**/pkg/**", "**/internal/**", "!**/pkg/agent/echoagent/**", "!**/pkg/agent/fiberagent/**", "!**/pkg/agent/connectagent/**", "!**/bench/**", "!$test"]
          deny:
            - pkg: github.com/labstack/echo
            - pkg: github.com/gofiber
            - pkg: github.com/valyala/fasthttp
            - pkg: connectrpc.com
        # Within the rule source, only etcdwatch imports the etcd client.
        rule-source:
          files: ["**/internal/rulesource/**", "!**/internal/rulesource/etcdwatch/**", "!$test"]
          deny:
            - pkg: go.etcd.io
        catalog:
          files: ["**/internal/rulesource/catalog/**", "!$test"]
          deny:
            - pkg: github.com/spillway-go/spillway/internal/rulesource
        # These three packages are usable on their own.
        standalone:
          files: ["**/pkg/limiter/**", "**/pkg/adaptive/**", "**/pkg/breaker/**", "!$test"]
          deny:
            - pkg: github.com/spillway-go/spillway/pkg
            - pkg: github.com/spillway-go/spillway/internal/engine
            - pkg: go.etcd.io
            - pkg: github.com/redis
            - pkg: github.com/gin-gonic
            - pkg: github.com/prometheus
        # The decision types import nothing else of this module.
        decision:
          files: ["**/pkg/decision/**", "!$test"]
          deny:
            - pkg: github.com/spillway-go/spillway
        # The adapter types import only other public types.
        adapter-types:
          files: ["**/pkg/adapter/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/spillway-go/spillway/pkg/adapter$
            - github.com/spillway-go/spillway/pkg/decision
            - github.com/spillway-go/spillway/pkg/rules/ruletypes
          deny:
            - pkg: github.com/spillway-go/spillway
        # The engine and the packages that it imports use neither etcd nor Redis.
        engine:
          files: ["**/internal/engine/**", "**/internal/counterstore/*.go", "**/internal/request/**", "**/internal/protocol/headers/**", "**/internal/protocol/propagation/**", "**/internal/protocol/report/**", "**/internal/pause/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/spillway-go/spillway/internal/counterstore$
            - github.com/spillway-go/spillway/internal/heavykeys
            - github.com/spillway-go/spillway/internal/limiterhook
            - github.com/spillway-go/spillway/internal/pause
            - github.com/spillway-go/spillway/internal/protocol/headers
            - github.com/spillway-go/spillway/internal/protocol/propagation
            - github.com/spillway-go/spillway/internal/protocol/report
            - github.com/spillway-go/spillway/internal/request
            - github.com/spillway-go/spillway/internal/rules$
            - github.com/spillway-go/spillway/pkg/adapter
            - github.com/spillway-go/spillway/pkg/adaptive
            - github.com/spillway-go/spillway/pkg/breaker
            - github.com/spillway-go/spillway/pkg/decision
            - github.com/spillway-go/spillway/pkg/limiter
            - github.com/spillway-go/spillway/pkg/rules
          deny:
            - pkg: github.com/spillway-go/spillway
            - pkg: go.etcd.io
            - pkg: github.com/redis
            - pkg: github.com/hashicorp/memberlist
        # The SDK imports these packages, so they must not import it.
        below-the-sdk:
          files: ["**/internal/adapter/**", "**/internal/counterstore/**", "**/internal/protocol/**", "**/internal/rulesource/**", "**/internal/telemetry/**", "!$test"]
          deny:
            - pkg: github.com/spillway-go/spillway/pkg/agent
        # These are all the packages that a service links by importing the SDK.
        sdk:
          files: ["**/pkg/agent/*.go", "**/internal/adapter/**", "**/internal/counterstore/**", "**/internal/engine/**", "**/internal/protocol/**", "**/internal/request/**", "**/internal/rulesource/**", "**/internal/telemetry/**", "!$test"]
          deny:
            - pkg: github.com/gin-gonic
            - pkg: github.com/envoyproxy
            - pkg: go.etcd.io/etcd/server
            - pkg: go.opentelemetry.io/otel/sdk
            - pkg: github.com/spillway-go/spillway/internal/otlpexport
            - pkg: github.com/spillway-go/spillway/internal/controlplane
            - pkg: github.com/spillway-go/spillway/internal/sidecar
            - pkg: github.com/spillway-go/spillway/internal/spillctl
            - pkg: github.com/spillway-go/spillway/internal/testing
        # An adapter uses only the public API, so that anyone can write an equivalent one.
        adapters:
          files: ["**/pkg/agent/*agent/**", "!$test"]
          deny:
            - pkg: github.com/spillway-go/spillway/internal
        # The standalone agent decides only through the SDK's public API.
        sidecar:
          files: ["**/internal/sidecar/**", "!$test"]
          deny:
            - pkg: github.com/spillway-go/spillway/internal/engine
            - pkg: github.com/spillway-go/spillway/internal/adapter
            - pkg: github.com/spillway-go/spillway/internal/controlplane
            - pkg: github.com/spillway-go/spillway/internal/spillctl
        # The control plane and spillctl are independent of the standalone agent.
        programs:
          files: ["**/internal/controlplane/**", "**/internal/spillctl/**", "!$test"]
          deny:
            - pkg: github.com/spillway-go/spillway/internal/sidecar
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
