/** Rule templates. Keyed quotas start in shadow mode, so that saving one refuses no requests. */
export const templates = [
  {
    id: "per-ip",
    title: "Per IP address",
    description: "Prevents one client from using all the capacity.",
    text: `mode: shadow
key: "{ip}"
rate: 20
burst: 40
period: 1s
`,
  },
  {
    id: "user-tier",
    title: "Per user tier",
    description: "A limit for each user, higher for a paid tier.",
    text: `mode: shadow
key: user:{jwt.sub}
rate: 10
period: 1s
overrides:
  - when: jwt.tier == "pro"
    rate: 100
`,
  },
  {
    id: "login",
    title: "Login protection",
    description: "Counts only the attempts that fail.",
    text: `mode: shadow
match:
  path: /login
  methods: [POST]
key: "{ip}"
rate: 5
period: 1m
count_when: response.status == 401
`,
  },
  {
    id: "adaptive",
    title: "Adaptive with fallback",
    description: "Targets a P99 latency, and serves a fallback for shed requests.",
    text: `match:
  path: /search/**
adaptive:
  p99: 250ms
fallback:
  cache:
    ttl: 1m
  status: 200
  body: '{"results": []}'
`,
  },
  {
    id: "daily-budget",
    title: "Daily budget",
    description: "For each API key, renewed at midnight.",
    text: `mode: shadow
key: "{headers.x-api-key}"
rate: 10000
period: day
timezone: UTC
scope: global # shared by every instance
`,
  },
  {
    id: "llm-budget",
    title: "LLM budget",
    description: "A spending limit per API key, computed from token usage.",
    text: `mode: shadow
key: "{headers.authorization}"
rate: 50
period: month
scope: global # shared by every instance
prices: # for a million tokens
  my-model: { input: 2.5, output: 10 }
`,
  },
  { id: "blank", title: "Blank", description: "One counter for every request of the service.", text: "rate: 100\n" },
];
