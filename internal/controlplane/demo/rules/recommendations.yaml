# This dependency fails now and then. Shoppers still see something.
match:
  path: /recommendations
breaker:
  error_rate: 0.5
  window: 5s
  open_for: 3s
  timeout: 500ms
fallback:
  status: 200
  headers:
    Content-Type: application/json
  body: '["best sellers"]'
