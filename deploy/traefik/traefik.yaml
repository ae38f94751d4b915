# Start in this directory with: traefik --configFile traefik.yaml
global:
  checkNewVersion: false
  sendAnonymousUsage: false
entryPoints:
  web:
    address: 127.0.0.1:8000
  # Only Traefik calls this one. Keep it on loopback: a caller can spend any key's quota.
  spillway:
    address: 127.0.0.1:8001
    forwardedHeaders:
      trustedIPs: [127.0.0.1]
# ping@internal admits requests in place of an agent that is down, also while Traefik stops.
ping:
  manualRouting: true
  terminatingStatusCode: 200
providers:
  file:
    filename: dynamic.yaml
