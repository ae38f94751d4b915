openapi: "3.0.3"
info:
  title: Spillway control plane
  version: "1"
  description: |
    Names and keys may contain any text, so they are query parameters and never path segments.
    `x-role` is the minimum role that an operation requires.

    A save or delete states the revision that it started from, and gets 409 with the
    current entry if that is no longer the newest. An invalid text gets 422 with its
    problems, a malformed request 400, a body over 4 MiB 413, and 503 means that etcd
    did not respond.
servers:
  - url: /api/v1
security:
  - bearer: []
  - cookie: []
paths:
  /session:
    post:
      operationId: login
      summary: Log in, and set the session cookie
      x-role: none
      security: []
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Login"}}}
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/Session"}}}
        default: {$ref: "#/components/responses/Error"}
    get:
      operationId: getSession
      summary: Read the current session
      x-role: none
      security: []
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/Session"}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: logout
      summary: Log out
      x-role: viewer
      responses: {"204": {description: Success.}, default: {$ref: "#/components/responses/Error"}}
  /sso:
    post:
      operationId: beginSSO
      summary: Begin a single sign-on, and set a cookie for it
      description: The provider sends the browser back to redirect_url, with the code and state for POST /session.
      x-role: none
      security: []
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [redirect_url]
              properties: {redirect_url: {description: The console's URL., type: string}}
      responses:
        "200":
          description: Success.
          content:
            application/json:
              schema:
                type: object
                required: [location]
                properties: {location: {description: The provider's login page., type: string}}
        default: {$ref: "#/components/responses/Error"}
  /services:
    get:
      operationId: listServices
      summary: List services
      x-role: viewer
      parameters: [{$ref: "#/components/parameters/cursor"}, {$ref: "#/components/parameters/limit"}]
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/ServicePage"}}}
        default: {$ref: "#/components/responses/Error"}
  /services/{service}:
    get:
      operationId: getService
      summary: Read one service
      description: An unknown service is returned as an empty one, and not as status 404.
      x-role: viewer
      parameters: [{$ref: "#/components/parameters/service"}]
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/ServiceDetail"}}}
        default: {$ref: "#/components/responses/Error"}
  /services/{service}/documents:
    get:
      operationId: listDocuments
      summary: List documents
      description: A page ends early once it holds 4 MiB of text.
      x-role: viewer
      parameters:
        - $ref: "#/components/parameters/service"
        - name: q
          in: query
          description: Only those whose name or text contains this string, ignoring case.
          schema: {type: string}
        - name: rule
          in: query
          description: Only the document that contains this rule.
          schema: {type: string}
        - $ref: "#/components/parameters/invalid"
        - $ref: "#/components/parameters/cursor"
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/EntryPage"}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: changeDocuments
      summary: Save or delete up to 100 documents atomically
      description: They are validated together, so a rule may move between them.
      x-role: editor
      parameters: [{$ref: "#/components/parameters/service"}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Batch"}}}
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/Done"}}}
        default: {$ref: "#/components/responses/Error"}
  /services/{service}/document:
    get:
      operationId: getDocument
      summary: Read a document
      x-role: viewer
      parameters: [{$ref: "#/components/parameters/service"}, {$ref: "#/components/parameters/name"}]
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/Entry"}}}
        default: {$ref: "#/components/responses/Error"}
    put:
      operationId: saveDocument
      summary: Save a document
      x-role: editor
      parameters: [{$ref: "#/components/parameters/service"}, {$ref: "#/components/parameters/name"}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Save"}}}
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/Entry"}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: deleteDocument
      summary: Delete a document
      description: The overrides of its rules are kept, so that undeleting the document restores them.
      x-role: editor
      parameters:
        - $ref: "#/components/parameters/service"
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/revision"
        - $ref: "#/components/parameters/why"
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/Done"}}}
        default: {$ref: "#/components/responses/Error"}
  /services/{service}/overrides:
    get:
      operationId: listOverrides
      summary: List overrides
      x-role: viewer
      parameters:
        - $ref: "#/components/parameters/service"
        - name: name
          in: query
          description: Only the overrides of this rule.
          schema: {type: string}
        - name: prefix
          in: query
          description: Only keys that start with this. It needs `name`.
          schema: {type: string}
        - name: q
          in: query
          description: Only those whose key, text, note, limits or state (blocked, scheduled, expired or invalid) contains this string, ignoring case.
          schema: {type: string}
        - name: count
          in: query
          description: Also return `matches`, which scans the whole list.
          schema: {type: boolean}
        - $ref: "#/components/parameters/invalid"
        - $ref: "#/components/parameters/cursor"
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/EntryPage"}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: changeOverrides
      summary: Set and delete overrides in bulk
      x-role: support
      parameters: [{$ref: "#/components/parameters/service"}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Batch"}}}
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/Done"}}}
        default: {$ref: "#/components/responses/Error"}
  /services/{service}/override:
    get:
      operationId: getOverride
      summary: Read an override
      x-role: viewer
      parameters:
        - $ref: "#/components/parameters/service"
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/key"
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/Entry"}}}
        default: {$ref: "#/components/responses/Error"}
    put:
      operationId: saveOverride
      summary: Save an override's whole text
      x-role: support
      parameters:
        - $ref: "#/components/parameters/service"
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/key"
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Save"}}}
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/Entry"}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: addOverrideLayer
      summary: Override a key, temporarily or permanently
      x-role: support
      parameters:
        - $ref: "#/components/parameters/service"
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/key"
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/AddLayer"}}}
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/Entry"}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: deleteOverride
      summary: Delete an override, or one layer of it
      x-role: support
      parameters:
        - $ref: "#/components/parameters/service"
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/key"
        - $ref: "#/components/parameters/revision"
        - name: layer
          in: query
          description: Delete only this layer, counting from 0.
          schema: {type: integer, minimum: 0}
        - $ref: "#/components/parameters/why"
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/Done"}}}
        default: {$ref: "#/components/responses/Error"}
  /services/{service}/settings:
    get:
      operationId: getSettings
      summary: Read the settings
      description: Settings that were never saved have an empty text and revision 0.
      x-role: viewer
      parameters: [{$ref: "#/components/parameters/service"}]
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/Entry"}}}
        default: {$ref: "#/components/responses/Error"}
    put:
      operationId: saveSettings
      summary: Save the settings
      x-role: editor
      parameters: [{$ref: "#/components/parameters/service"}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Save"}}}
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/Entry"}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: deleteSettings
      summary: Delete the settings
      x-role: editor
      parameters:
        - $ref: "#/components/parameters/service"
        - $ref: "#/components/parameters/revision"
        - $ref: "#/components/parameters/why"
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/Done"}}}
        default: {$ref: "#/components/responses/Error"}
  /services/{service}/mode:
    put:
      operationId: setMode
      summary: Switch the mode
      x-role: editor
      parameters: [{$ref: "#/components/parameters/service"}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/SetMode"}}}
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/Entry"}}}
        default: {$ref: "#/components/responses/Error"}
  /services/{service}/applied:
    get:
      operationId: getAppliedFiles
      summary: Read the record of the last apply
      x-role: viewer
      parameters: [{$ref: "#/components/parameters/service"}]
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/AppliedFiles"}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: updateAppliedFiles
      summary: Update the record of the last apply
      description: The digests are merged into the record. An empty digest removes its name.
      x-role: editor
      parameters: [{$ref: "#/components/parameters/service"}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/AppliedFiles"}}}
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/Done"}}}
        default: {$ref: "#/components/responses/Error"}
  /services/{service}/reset:
    post:
      operationId: resetKey
      summary: Reset one key's usage
      x-role: support
      parameters: [{$ref: "#/components/parameters/service"}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Reset"}}}
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/Done"}}}
        default: {$ref: "#/components/responses/Error"}
  /services/{service}/grant:
    post:
      operationId: addGrant
      summary: Add to one key's rate until the end of the period
      description: The grant is a layer of the key's override. Each call adds another.
      x-role: support
      parameters: [{$ref: "#/components/parameters/service"}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Grant"}}}
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/Granted"}}}
        default: {$ref: "#/components/responses/Error"}
  /services/{service}/key-status:
    get:
      operationId: getKeyStatus
      summary: Read what is in effect for one key of one rule
      description: For a rule that has conditional overrides or can block by escalate, it asks every live agent, and waits for at most 3 s.
      x-role: viewer
      parameters:
        - $ref: "#/components/parameters/service"
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/key"
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/KeyStatus"}}}
        default: {$ref: "#/components/responses/Error"}
  /services/{service}/key-overrides:
    get:
      operationId: listKeyOverrides
      summary: List the overrides and grants of one key, in every rule that can have it
      x-role: viewer
      parameters:
        - $ref: "#/components/parameters/service"
        - $ref: "#/components/parameters/key"
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/KeyOverrides"}}}
        default: {$ref: "#/components/responses/Error"}
  /services/{service}/usage:
    get:
      operationId: getUsage
      summary: Read what one key has used of each rule
      description: It asks every live agent, which takes up to one report interval, and waits for at most 3 s.
      x-role: viewer
      parameters:
        - $ref: "#/components/parameters/service"
        - $ref: "#/components/parameters/key"
        - {name: name, in: query, description: Only this rule., schema: {type: string}}
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/UsagePage"}}}
        default: {$ref: "#/components/responses/Error"}
  /services/{service}/heaviest-keys:
    get:
      operationId: listHeaviestKeys
      summary: List the keys that have used the most of a rule's current day, week or month
      x-role: viewer
      parameters:
        - $ref: "#/components/parameters/service"
        - {name: name, in: query, description: The rule., required: true, schema: {type: string, minLength: 1}}
        - $ref: "#/components/parameters/limit"
        - {name: format, in: query, schema: {type: string, enum: [json, csv], default: json}}
      responses:
        "200":
          description: Success.
          content:
            application/json: {schema: {$ref: "#/components/schemas/UsagePage"}}
            text/csv: {schema: {type: string}}
        default: {$ref: "#/components/responses/Error"}
  /services/{service}/validate:
    post:
      operationId: validate
      summary: Validate a draft
      description: An invalid draft also returns status 200.
      x-role: viewer
      parameters: [{$ref: "#/components/parameters/service"}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Draft"}}}
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/Verdict"}}}
        default: {$ref: "#/components/responses/Error"}
  /services/{service}/explain:
    post:
      operationId: explain
      summary: Explain how the rules apply to a request
      x-role: viewer
      parameters: [{$ref: "#/components/parameters/service"}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Trial"}}}
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/Explanation"}}}
        default: {$ref: "#/components/responses/Error"}
  /services/{service}/rollout:
    get:
      operationId: getRollout
      summary: Count the agents that have applied a change
      description: For _all, it covers the agents of every service.
      x-role: viewer
      parameters:
        - $ref: "#/components/parameters/service"
        - name: revision
          in: query
          description: The change's revision; by default the service's newest. An agent counts once it has seen that revision, unless it could not apply what was written at it.
          schema: {type: integer, minimum: 1}
        - name: wait
          in: query
          description: Seconds to wait for every agent to apply it.
          schema: {type: integer, minimum: 0, maximum: 60, default: 0}
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/Rollout"}}}
        default: {$ref: "#/components/responses/Error"}
  /services/{service}/series:
    get:
      operationId: getSeries
      summary: Read metrics as time series
      x-role: viewer
      parameters:
        - $ref: "#/components/parameters/service"
        - $ref: "#/components/parameters/window"
        - name: rule
          in: query
          description: This rule's decisions, controller and breaker, in place of the service's.
          schema: {type: string}
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/Series"}}}
        default: {$ref: "#/components/responses/Error"}
  /services/{service}/figures:
    get:
      operationId: getRuleFigures
      summary: Read the rules' metrics and top keys
      description: Times has at most 60 columns.
      x-role: viewer
      parameters:
        - $ref: "#/components/parameters/service"
        - $ref: "#/components/parameters/window"
        - name: rule
          in: query
          description: Only this rule.
          schema: {type: string}
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/RuleFigures"}}}
        default: {$ref: "#/components/responses/Error"}
  /services/{service}/bottlenecks:
    get:
      operationId: listBottlenecks
      summary: List the limited routes, with each agent's limit and baseline
      x-role: viewer
      parameters:
        - $ref: "#/components/parameters/service"
        - name: route
          in: query
          description: Only this route.
          schema: {type: string}
        - name: limit
          in: query
          description: The maximum number of agents to return for each route.
          schema: {type: integer, minimum: 1, maximum: 1000, default: 100}
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/BottleneckList"}}}
        default: {$ref: "#/components/responses/Error"}
  /services/{service}/memory:
    get:
      operationId: listMemory
      summary: List the agents' memory limits, use and shedding
      x-role: viewer
      parameters:
        - $ref: "#/components/parameters/service"
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/MemoryList"}}}
        default: {$ref: "#/components/responses/Error"}
  /services/{service}/global-stores:
    get:
      operationId: listGlobalStores
      summary: List the health of Redis or gossip on each agent
      x-role: viewer
      parameters:
        - $ref: "#/components/parameters/service"
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/GlobalStoreList"}}}
        default: {$ref: "#/components/responses/Error"}
  /call-graph:
    get:
      operationId: getCallGraph
      summary: Read the call graph, and where shedding begins
      x-role: viewer
      parameters:
        - name: service
          in: query
          description: Only the services that are connected to this one.
          schema: {type: string}
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/CallGraph"}}}
        default: {$ref: "#/components/responses/Error"}
  /agents:
    get:
      operationId: listAgents
      summary: List agents
      x-role: viewer
      parameters:
        - $ref: "#/components/parameters/inService"
        - $ref: "#/components/parameters/cursor"
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/AgentPage"}}}
        default: {$ref: "#/components/responses/Error"}
  /history:
    get:
      operationId: listHistory
      summary: List changes
      x-role: viewer
      parameters:
        - $ref: "#/components/parameters/inService"
        - name: kind
          in: query
          description: Only this kind of entry. Only an admin sees the changes of tokens.
          schema: {$ref: "#/components/schemas/ChangeKind"}
        - name: name
          in: query
          description: Only this document, or the overrides of this rule.
          schema: {type: string}
        - name: key
          in: query
          description: Only this key.
          schema: {type: string}
        - $ref: "#/components/parameters/cursor"
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/ChangePage"}}}
        default: {$ref: "#/components/responses/Error"}
  /history/{id}:
    get:
      operationId: getChange
      summary: Read a change, with its diff
      x-role: viewer
      parameters: [{name: id, in: path, required: true, schema: {type: string}}]
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/ChangeDetail"}}}
        default: {$ref: "#/components/responses/Error"}
  /rollback:
    post:
      operationId: rollback
      summary: Roll back or undelete an entry
      description: A document or settings need the role editor. If it deletes the entry, the response has revision 0.
      x-role: support
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Rollback"}}}
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/Entry"}}}
        default: {$ref: "#/components/responses/Error"}
  /events:
    get:
      operationId: streamEvents
      summary: Follow changes and live metrics
      description: Server-sent events named `live` (LiveEvent) and `change` (ChangeEvent). Nothing is replayed, so read everything again after a reconnect.
      x-role: viewer
      responses:
        "200":
          description: Success.
          content:
            text/event-stream:
              schema:
                oneOf: [{$ref: "#/components/schemas/LiveEvent"}, {$ref: "#/components/schemas/ChangeEvent"}]
        default: {$ref: "#/components/responses/Error"}
  /tokens:
    get:
      operationId: listTokens
      summary: List tokens
      x-role: admin
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/TokenList"}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: createToken
      summary: Create a token
      x-role: admin
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/TokenRequest"}}}
      responses:
        "201":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/NewToken"}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: revokeToken
      summary: Revoke a token, and end its sessions and its agents' watches
      x-role: admin
      parameters:
        - name: name
          in: query
          description: The token's name.
          required: true
          schema: {type: string, minLength: 1}
        - $ref: "#/components/parameters/why"
      responses: {"204": {description: Success.}, default: {$ref: "#/components/responses/Error"}}
  /reports:
    post:
      operationId: report
      summary: Receive an agent's report
      description: It accepts only an agent token, or the credential that agents read from etcd.
      x-role: agent
      security: [{bearer: []}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Report"}}}
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {$ref: "#/components/schemas/ReportReply"}}}
        default: {$ref: "#/components/responses/Error"}
  /logouts:
    post:
      operationId: receiveLogouts
      summary: Receive the sessions that were logged out at another replica
      description: Replicas send it the credential that agents read from etcd, so that a logout applies to all of them while etcd is down.
      x-role: agent
      security: [{bearer: []}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [sessions]
              properties: {sessions: {description: The hashes of the sessions' cookies., type: array, items: {type: string}}}
      responses:
        "204": {description: Success.}
        default: {$ref: "#/components/responses/Error"}
  /answers:
    post:
      operationId: answer
      summary: Receive an agent's answer to a query in the reply to its report
      description: It accepts only an agent token, or the credential that agents read from etcd.
      x-role: agent
      security: [{bearer: []}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [id, agent]
              properties: {id: {type: string}, agent: {type: string}, usage: {type: array, items: {type: object, additionalProperties: true}}, probe: {type: object, additionalProperties: true}}
      responses:
        "204": {description: Success.}
        default: {$ref: "#/components/responses/Error"}
  /rule-schema:
    get:
      operationId: getRuleSchema
      summary: Read the JSON Schema of a document
      x-role: viewer
      responses:
        "200":
          description: Success.
          content: {application/json: {schema: {type: object, additionalProperties: true}}}
        default: {$ref: "#/components/responses/Error"}
  /openapi.yaml:
    get:
      operationId: getOpenAPI
      summary: Read this file
      x-role: viewer
      responses:
        "200": {description: Success., content: {application/yaml: {schema: {type: object}}}}
        default: {$ref: "#/components/responses/Error"}
components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    cookie:
      description: If the Host header has a port, login appends it to the name, as in spillway_session_8080. Either name is accepted.
      type: apiKey
      in: cookie
      name: spillway_session
  parameters:
    service:
      name: service
      in: path
      required: true
      description: A service, or _all for entries that apply to every service.
      schema: {type: string}
    name:
      name: name
      in: query
      description: The document's name, or the overridden rule's.
      required: true
      schema: {type: string, minLength: 1}
    key:
      name: key
      in: query
      description: "The whole rendered key, such as user:alice."
      required: true
      schema: {type: string, minLength: 1}
    revision:
      name: revision
      in: query
      description: The entry's revision, as last read.
      required: true
      schema: {type: integer, minimum: 1}
    why:
      name: why
      in: query
      description: The reason, for history.
      schema: {type: string, maxLength: 1000}
    cursor: {name: cursor, in: query, description: "The `next` of the previous page.", schema: {type: string}}
    limit:
      name: limit
      in: query
      description: The maximum number of items to return.
      schema: {type: integer, minimum: 1, maximum: 1000, default: 100}
    window:
      name: window
      in: query
      description: The length of the time window in seconds. The step is 1 s up to 300, 10 s up to 3600, and 5 min beyond.
      schema: {type: integer, minimum: 10, maximum: 86400, default: 300}
    invalid: {name: invalid, in: query, description: Only entries with a problem., schema: {type: boolean}}
    inService: {name: service, in: query, description: Only this service., schema: {type: string}}
  responses:
    Error:
      description: The request failed.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
  schemas:
    Role: {description: Role is the permission level of a token., type: string, enum: [viewer, support, editor, admin, agent]}
    Kind: {description: Kind is the type of an entry., type: string, enum: [document, override, settings]}
    ChangeKind: {description: ChangeKind is the subject of a change., type: string, enum: [document, override, settings, token]}
    Mode: {description: Mode is the enforcement mode., type: string, enum: [enforce, shadow, "off"]}
    Action: {description: Action is the type of a change., type: string, enum: [create, update, delete, reset]}
    AgentState:
      description: AgentState indicates whether an agent is reporting and has the current rules.
      type: string
      enum: [current, stale, silent]
    Login:
      description: Login starts a browser session, with a token, the code of a login link, or single sign-on.
      type: object
      additionalProperties: false
      properties:
        token: {type: string}
        code:
          description: "Code is what follows #/login?code= in a login link. It works once."
          type: string
        sso:
          description: The query parameters with which the identity provider sent the browser to redirect_url.
          type: object
          additionalProperties: false
          required: [redirect_url, code, state]
          properties: {redirect_url: {type: string}, code: {type: string}, state: {type: string}}
    TokenRequest:
      description: TokenRequest creates a token.
      type: object
      additionalProperties: false
      required: [name, role]
      properties:
        name: {type: string}
        role: {$ref: "#/components/schemas/Role"}
        services: {description: Services is empty for all services., type: array, items: {type: string}}
        for: {description: "A duration such as 90d. Give it or expires, or neither.", type: string}
        expires: {type: string, format: date-time}
        why: {type: string}
    RoleBinding:
      description: RoleBinding is a role for some services, or for all if services is empty.
      type: object
      additionalProperties: false
      required: [role]
      properties:
        role: {$ref: "#/components/schemas/Role"}
        services: {type: array, items: {type: string}}
    Identity:
      description: Identity is the holder of a token, or a user of single sign-on.
      type: object
      additionalProperties: false
      required: [name, role]
      properties:
        bindings:
          description: The roles of a user's groups. Role is then the highest, and services is their union.
          type: array
          items: {$ref: "#/components/schemas/RoleBinding"}
        name: {type: string}
        role: {$ref: "#/components/schemas/Role"}
        services:
          description: Services limits the token to those named, and is empty for no limit. A limited token may also read _all, whose rules apply to its services.
          type: array
          items: {type: string}
    Session:
      description: Session describes the caller and the control plane. Without a login it has only sso and ended.
      type: object
      additionalProperties: false
      properties:
        identity: {$ref: "#/components/schemas/Identity"}
        sso: {description: Whether single sign-on is configured., type: boolean}
        ended: {description: Ended says why the session of the caller's cookie is no longer valid., type: string}
        version: {type: string}
        join_url: {description: JoinURL is where agents with a join token reach this replica., type: string}
        etcd:
          description: Etcd has the endpoints that agents and etcdctl can use.
          type: array
          items: {type: string}
    Token:
      description: Token is a named credential, without its secret.
      type: object
      additionalProperties: false
      required: [name, role, created, created_by]
      properties:
        name: {type: string}
        role: {$ref: "#/components/schemas/Role"}
        services:
          description: Services limits the token to those named, and is empty for no limit. A limited token may also read _all, whose rules apply to its services.
          type: array
          items: {type: string}
        created: {type: string, format: date-time}
        created_by: {type: string}
        expires: {type: string, format: date-time}
        unknown_services:
          description: Those of services that have no rules and no agents, and may be misspelled.
          type: array
          items: {type: string}
    TokenList:
      description: TokenList has every token but the admin token, by name.
      type: object
      additionalProperties: false
      required: [items]
      properties: {items: {type: array, items: {$ref: "#/components/schemas/Token"}}}
    NewToken:
      description: NewToken is a token with its secret, which is shown only this once.
      type: object
      additionalProperties: false
      required: [name, role, created, created_by, secret]
      properties:
        name: {type: string}
        role: {$ref: "#/components/schemas/Role"}
        services:
          description: Services limits the token to those named, and is empty for no limit. A limited token may also read _all, whose rules apply to its services.
          type: array
          items: {type: string}
        created: {type: string, format: date-time}
        created_by: {type: string}
        expires: {type: string, format: date-time}
        unknown_services:
          description: Those of services that have no rules and no agents, and may be misspelled.
          type: array
          items: {type: string}
        secret: {type: string}
        join_url: {description: "For an agent token, where agents reach the replica that responded.", type: string}
    Error:
      description: Error is the body of every response with a status of 400 or more.
      type: object
      additionalProperties: false
      required: [status, detail]
      properties:
        status: {type: integer}
        detail: {description: "Detail names the cause, in a sentence for an operator.", type: string}
        problems:
          description: "Problems is set for status 422, and lists the errors in the text."
          type: array
          items: {$ref: "#/components/schemas/Problem"}
        current:
          description: "Current is set for status 409. It is the current entry, with revision 0 if it was deleted."
          allOf: [{$ref: "#/components/schemas/Entry"}]
    Problem:
      description: Problem is one error in a text.
      type: object
      additionalProperties: false
      required: [line, column, message]
      properties:
        line:
          description: Line and Column count from 1, and are 0 for an error that concerns the whole text.
          type: integer
        column: {type: integer}
        message: {type: string}
    Entry:
      description: Entry is a value in etcd, with its validation result.
      type: object
      additionalProperties: false
      required: [service, kind, name, key, text, revision, valid]
      properties:
        service: {type: string}
        kind: {$ref: "#/components/schemas/Kind"}
        name:
          description: Name is the document's name or the overridden rule's, and empty for settings.
          type: string
        key: {description: "Key is the overridden key, and empty for the other kinds.", type: string}
        text: {description: Text is the value as the operator typed it., type: string}
        revision:
          description: Revision is the etcd revision of the last change, and 0 if there is no value.
          type: integer
          format: int64
          minimum: 0
        leased:
          description: Leased indicates that etcd will delete the entry when a lease expires. Saving the entry removes the lease.
          type: boolean
        valid: {type: boolean}
        problems: {type: array, items: {$ref: "#/components/schemas/Problem"}}
        rules:
          description: Rules has a document's rules. For an invalid entry, they are the last valid version's.
          type: array
          items: {$ref: "#/components/schemas/Rule"}
        layers:
          description: Layers has the parts of an override. The first that is in effect applies, and each grant is added to it.
          type: array
          items: {$ref: "#/components/schemas/Layer"}
        mode:
          description: Mode is the mode that settings state.
          allOf: [{$ref: "#/components/schemas/Mode"}]
        last_valid:
          description: LastValid is the version that stays active while this one is invalid.
          allOf: [{$ref: "#/components/schemas/Version"}]
    Version:
      description: Version is an earlier text of an entry.
      type: object
      additionalProperties: false
      required: [text, revision]
      properties: {text: {type: string}, revision: {type: integer, format: int64, minimum: 0}}
    Verdict:
      description: The validation result of a text, which has its parsed content or its errors.
      type: object
      additionalProperties: false
      required: [valid]
      properties:
        valid: {type: boolean}
        problems: {type: array, items: {$ref: "#/components/schemas/Problem"}}
        rules:
          description: Rules has a document's rules. For an invalid entry, they are the last valid version's.
          type: array
          items: {$ref: "#/components/schemas/Rule"}
        layers:
          description: Layers has the parts of an override. The first that is in effect applies, and each grant is added to it.
          type: array
          items: {$ref: "#/components/schemas/Layer"}
        mode:
          description: Mode is the mode that settings state.
          allOf: [{$ref: "#/components/schemas/Mode"}]
        counter_resets:
          description: CounterResets is set for the draft of a document that would discard usage of the stored one's rules.
          type: array
          items: {$ref: "#/components/schemas/CounterReset"}
    CounterReset:
      description: CounterReset describes the usage of one rule that an edit discards.
      type: object
      additionalProperties: false
      required: [rule, message]
      properties:
        rule: {type: string}
        message: {type: string}
    Rule:
      description: Rule summarizes one rule of a document.
      type: object
      additionalProperties: false
      required: [name, mode, key, description]
      properties:
        name: {type: string}
        mode: {$ref: "#/components/schemas/Mode"}
        key: {description: "Key is the key template, and empty for a rule with one counter.", type: string}
        description: {description: Description is the rule as an English sentence., type: string}
    Layer:
      description: Layer is one YAML document of an override's text.
      type: object
      additionalProperties: false
      required: [text, fields, state]
      properties:
        state:
          description: State is the layer's state at the time of the response. A superseded layer follows one that is in effect, or is a grant for a blocked or exempt key.
          type: string
          enum: [in_effect, superseded, scheduled, expired, invalid]
        text: {type: string}
        fields:
          description: Fields has what the layer sets, such as rate or exempt, apart from starts, expires and note.
          type: object
          additionalProperties: true
        starts: {type: string, format: date-time}
        expires: {type: string, format: date-time}
        note: {type: string}
    EntryPage:
      description: EntryPage is a page of documents by name, or of overrides by rule and key.
      type: object
      additionalProperties: false
      required: [items, total]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Entry"}}
        next: {description: "Next is the cursor of the next page, and absent on the last.", type: string}
        total:
          description: Total counts the service's entries of this kind, regardless of the filters.
          type: integer
        matches:
          description: Matches counts the overrides that pass the filters, on all pages. It is absent unless `count` is set.
          type: integer
    Save:
      description: Save replaces an entry's text.
      type: object
      additionalProperties: false
      required: [text, revision]
      properties:
        text: {type: string}
        revision:
          description: Revision is the one that the edit started from, or 0 to create the entry.
          type: integer
          format: int64
          minimum: 0
        why: {description: "The reason, for history.", type: string, maxLength: 1000}
        keep_lease: {description: "KeepLease keeps an existing entry on its etcd lease, if it has one.", type: boolean}
    Done:
      description: Done is the response to a change.
      type: object
      additionalProperties: false
      required: [revision]
      properties:
        revision:
          description: Revision is the etcd revision of the change, for the rollout route.
          type: integer
          format: int64
          minimum: 0
    AddLayer:
      description: AddLayer adds a layer to a key's override. A temporary layer takes precedence over the others, and a permanent layer replaces the existing permanent one.
      type: object
      additionalProperties: false
      required: [fields]
      properties:
        fields:
          description: Fields sets any of rate, burst, concurrency, max_wait, cost, timezone and exempt.
          type: object
          additionalProperties: true
        for:
          description: For is a duration such as 90m, counted from Starts or on the server's clock. Give it or Expires, or neither.
          type: string
        starts: {type: string, format: date-time}
        expires: {type: string, format: date-time}
        note: {type: string}
        why: {description: "The reason, for history.", type: string, maxLength: 1000}
    Batch:
      description: "Batch changes up to 100 documents or overrides atomically."
      type: object
      additionalProperties: false
      required: [items]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/BatchItem"}, minItems: 1, maxItems: 100}
        why: {description: "The reason, for history.", type: string, maxLength: 1000}
    BatchItem:
      description: BatchItem sets or deletes one document or override.
      type: object
      additionalProperties: false
      required: [name, revision]
      properties:
        name: {type: string}
        key: {description: "Key is required for an override, and absent for a document.", type: string}
        text: {type: string}
        delete: {type: boolean}
        revision:
          description: Revision is the one that the edit started from, or 0 to create the entry.
          type: integer
          format: int64
          minimum: 0
    AppliedFiles:
      description: AppliedFiles is spillctl's record of a service's files as they were last applied.
      type: object
      additionalProperties: false
      required: [digests]
      properties:
        digests: {description: Digests has names and values that only spillctl interprets., type: object, additionalProperties: {type: string}}
    SetMode:
      description: SetMode changes the mode in a service's settings, and keeps the rest of their text.
      type: object
      additionalProperties: false
      required: [mode]
      properties:
        mode: {$ref: "#/components/schemas/Mode"}
        why: {description: "The reason, for history.", type: string, maxLength: 1000}
    Reset:
      description: Reset clears the usage of one key of one rule, on every agent.
      type: object
      additionalProperties: false
      required: [name, key]
      properties:
        name: {type: string}
        key: {type: string}
        why: {description: "The reason, for history.", type: string, maxLength: 1000}
    Grant:
      description: Grant adds to the rate of one key of one rule, until the end of the current period.
      type: object
      additionalProperties: false
      required: [name, key, amount]
      properties:
        name: {type: string}
        key: {type: string}
        amount: {type: number}
        why: {type: string}
    Granted:
      description: Granted is the response to a Grant.
      type: object
      additionalProperties: false
      required: [revision, key, expires]
      properties:
        revision: {description: "Revision is the etcd revision of the change, for the rollout route.", type: integer, format: int64}
        key: {type: string}
        expires: {type: string, format: date-time}
    Usage:
      description: Usage is what one key has used of one rule, across the fleet. A value is null if it is unknown, and Note then gives the cause.
      type: object
      additionalProperties: false
      required: [rule, key, scope, period, used, limit, remaining, reset]
      properties:
        rule: {type: string}
        key: {description: "Key is in canonical form, so a credential is its digest.", type: string}
        scope: {type: string}
        period: {type: string}
        used: {type: number, nullable: true}
        limit: {description: Limit and Remaining are also null for an exempt key., type: number, nullable: true}
        remaining: {type: number, nullable: true}
        reset: {description: Reset is the seconds until the whole limit is available again., type: number, nullable: true}
        reset_at: {type: string, format: date-time}
        granted: {description: Granted is the part of Limit that grants have added., type: number}
        exempt: {type: boolean}
        when: {description: When is the condition of the override that applied to the key's latest request., type: string}
        note: {type: string}
    KeyStatus:
      description: KeyStatus is what is in effect for one key of one rule.
      type: object
      additionalProperties: false
      required: [state, summary]
      properties:
        state:
          description: A key is escalated if escalate blocks it on any agent, and unenforced if the mode of the rule or of every agent admits it.
          type: string
          enum: [limited, exempt, blocked, escalated, unenforced]
        summary: {description: "Summary gives the key's limit after overrides, and anything that supersedes it.", type: string}
    KeyOverrides:
      description: KeyOverrides has the overrides of one key, in every rule of a service that can have the key.
      type: object
      additionalProperties: false
      required: [items]
      properties:
        items:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [rule, key, stored]
            properties:
              rule: {type: string}
              key: {description: "Key is in canonical form, so a credential is its digest.", type: string}
              stored: {description: "Stored has the override under the service and then the one under _all, if they exist.", type: array, items: {$ref: "#/components/schemas/Entry"}}
              in_document: {description: InDocument reports that the rule's document also has an override for the key., type: boolean}
    UsagePage:
      description: UsagePage is the result of a look-up.
      type: object
      additionalProperties: false
      required: [items, agents, answered]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Usage"}}
        agents: {description: "Agents is the number of live agents, of which Answered have answered.", type: integer}
        answered: {type: integer}
        warning: {description: Warning says why a list of the heaviest keys may be incomplete., type: string}
    Draft:
      description: Draft is a text that has not been saved.
      type: object
      additionalProperties: false
      required: [kind, text]
      properties:
        kind: {$ref: "#/components/schemas/Kind"}
        name: {description: Name is the document's name or the overridden rule's., type: string}
        text: {type: string}
    Change:
      description: Change is one history record.
      type: object
      additionalProperties: false
      required: [id, service, kind, name, key, action, revision, at, who, why]
      properties:
        id: {type: string}
        service: {type: string}
        kind: {$ref: "#/components/schemas/ChangeKind"}
        name:
          description: Name is the document's name or the overridden rule's, and empty for settings.
          type: string
        key: {description: "Key is the overridden key, and empty for the other kinds.", type: string}
        action: {$ref: "#/components/schemas/Action"}
        revision: {type: integer, format: int64, minimum: 0}
        at:
          description: At is when the change was made or, if it was made directly in etcd, first seen.
          type: string
          format: date-time
        who:
          description: Who is a token's or a user's name, and empty for a change made directly in etcd.
          type: string
        why: {type: string}
    ChangePage:
      description: ChangePage is a page of history, newest first.
      type: object
      additionalProperties: false
      required: [items]
      properties: {items: {type: array, items: {$ref: "#/components/schemas/Change"}}, next: {type: string}}
    ChangeDetail:
      description: ChangeDetail is a change with its texts.
      type: object
      additionalProperties: false
      required: [id, service, kind, name, key, action, revision, at, who, why, before, after, diff, current]
      properties:
        id: {type: string}
        service: {type: string}
        kind: {$ref: "#/components/schemas/ChangeKind"}
        name:
          description: Name is the document's name or the overridden rule's, and empty for settings.
          type: string
        key: {description: "Key is the overridden key, and empty for the other kinds.", type: string}
        action: {$ref: "#/components/schemas/Action"}
        revision: {type: integer, format: int64, minimum: 0}
        at:
          description: At is when the change was made or, if it was made directly in etcd, first seen.
          type: string
          format: date-time
        who:
          description: Who is a token's or a user's name, and empty for a change made directly in etcd.
          type: string
        why: {type: string}
        before: {description: "Before is empty for a creation, and After for a deletion.", type: string}
        after: {type: string}
        last_valid:
          description: LastValid is the version that was in effect before the change, if Before is invalid and history has one. Undoing the change restores it.
          type: string
        diff: {description: Diff is a unified diff from Before to After., type: string}
        current:
          description: Current is the entry's revision now, and 0 if it was deleted.
          type: integer
          format: int64
          minimum: 0
    Rollback:
      description: Rollback restores the text that an entry had after a change. For a deletion, it restores the deleted text.
      type: object
      additionalProperties: false
      required: [id, revision]
      properties:
        id: {type: string}
        undo:
          description: Undo restores the text from before the change instead. Undoing a creation deletes the entry.
          type: boolean
        revision:
          description: Revision is the entry's current one, or 0 if it was deleted.
          type: integer
          format: int64
          minimum: 0
        why: {description: "The reason, for history.", type: string, maxLength: 1000}
    Trial:
      description: A request to explain. Evaluating it consumes no quota.
      type: object
      additionalProperties: false
      required: [url]
      properties:
        method: {description: Method is GET by default., type: string}
        url:
          description: URL is a path with its query, or a whole URL, which also gives the host.
          type: string
        ip: {description: "IP is the address that the request comes from. If it is a trusted proxy, Headers name the client.", type: string}
        headers: {type: object, additionalProperties: {type: string}}
        body: {type: string}
        jwt:
          description: JWT has claims, which are treated as verified.
          type: object
          additionalProperties: true
        country: {type: string}
        attrs: {type: object, additionalProperties: {type: string}}
        at: {description: "At is the evaluation time. The default is the current time.", type: string, format: date-time}
        draft:
          description: Draft is a document that replaces the saved document of the same name.
          allOf: [{$ref: "#/components/schemas/Draft"}]
        ask_agents:
          description: AskAgents has up to 50 live agents evaluate the request with their own configuration and counters. That takes up to one report interval, and at most 3 s.
          type: boolean
    Service:
      description: "Service summarizes one service: its rules, its agents and its last few seconds."
      type: object
      additionalProperties: false
      required: [name, mode, documents, rules, overrides, invalid, revision, agents, stale, silent, traffic, open_breakers, why, effective_mode]
      properties:
        name: {type: string}
        mode:
          description: Mode is the less enforcing of the service's own setting and that of _all.
          allOf: [{$ref: "#/components/schemas/Mode"}]
        documents: {type: integer}
        rules: {type: integer}
        overrides: {type: integer}
        invalid:
          description: Invalid counts the documents, overrides, settings and malformed keys that have a problem.
          type: integer
        revision:
          description: Revision is that of the newest change that the service's agents should have.
          type: integer
          format: int64
          minimum: 0
        agents:
          description: Agents counts those that report, and Stale those of them that are behind or could not apply something. Silent counts those that stopped reporting without a final report.
          type: integer
        stale: {type: integer}
        silent: {type: integer}
        traffic:
          description: Traffic is in requests a second.
          allOf: [{$ref: "#/components/schemas/Traffic"}]
        open_breakers: {type: array, items: {type: string}}
        why:
          description: Why names the gates that shed, and has the service controller's explanation from the most overloaded agent.
          type: string
        trouble:
          description: The first problem reported by an agent that does not concern a value in etcd, such as a Redis outage.
          type: string
        effective_mode:
          description: EffectiveMode is the most enforcing mode of any live agent, or Mode if there is none.
          allOf: [{$ref: "#/components/schemas/Mode"}]
        mode_warning:
          description: ModeWarning describes the agents whose own configuration makes them less enforcing than Mode.
          type: string
        shed_why: {description: "ShedWhy is Why without a controller that has no limit, and with the most loaded rule's that has one.", type: string}
        shedding_origin: {description: The service has the role origin in the call graph of all services., type: boolean}
        shadow_breakers:
          description: ShadowBreakers has those of OpenBreakers that reject nothing, because of their rule's or agents' mode.
          type: array
          items: {type: string}
    Traffic:
      description: Traffic splits requests by outcome.
      type: object
      additionalProperties: false
      required: [allowed, delayed, refused, shed, fallback, shadow]
      properties:
        allowed: {type: number}
        delayed: {type: number}
        refused: {type: number}
        shed: {type: number}
        fallback: {type: number}
        shadow:
          description: Shadow counts the allowed requests that enforce mode would have rejected.
          type: number
        shed_by_breaker: {description: ShedByBreaker is the part of Shed that open breakers rejected., type: number}
    ServicePage:
      description: ServicePage is a page of services, by name. A service exists while it has an entry or an agent.
      type: object
      additionalProperties: false
      required: [items]
      properties: {items: {type: array, items: {$ref: "#/components/schemas/Service"}}, next: {type: string}}
    ServiceDetail:
      description: ServiceDetail adds what one service's page needs.
      type: object
      additionalProperties: false
      required: [name, mode, documents, rules, overrides, invalid, revision, agents, stale, silent, traffic, open_breakers, why, controllers, problems, effective_mode, settings]
      properties:
        name: {type: string}
        mode:
          description: Mode is the less enforcing of the service's own setting and that of _all.
          allOf: [{$ref: "#/components/schemas/Mode"}]
        documents: {type: integer}
        rules: {type: integer}
        overrides: {type: integer}
        invalid:
          description: Invalid counts the documents, overrides, settings and malformed keys that have a problem.
          type: integer
        revision:
          description: Revision is that of the newest change that the service's agents should have.
          type: integer
          format: int64
          minimum: 0
        agents:
          description: Agents counts those that report, and Stale those of them that are behind or could not apply something. Silent counts those that stopped reporting without a final report.
          type: integer
        stale: {type: integer}
        silent: {type: integer}
        traffic:
          description: Traffic is in requests a second.
          allOf: [{$ref: "#/components/schemas/Traffic"}]
        open_breakers: {type: array, items: {type: string}}
        why:
          description: Why names the gates that shed, and has the service controller's explanation from the most overloaded agent.
          type: string
        trouble:
          description: The first problem reported by an agent that does not concern a value in etcd, such as a Redis outage.
          type: string
        controllers:
          description: "Controllers has each adaptive controller across the agents: limits and requests are sums, signals are the worst values, and text is from the most overloaded agent."
          type: array
          items: {$ref: "#/components/schemas/Controller"}
        problems:
          description: Problems has the first 100 errors that the control plane or an agent found.
          type: array
          items: {$ref: "#/components/schemas/AgentProblem"}
        effective_mode:
          description: EffectiveMode is the most enforcing mode of any live agent, or Mode if there is none.
          allOf: [{$ref: "#/components/schemas/Mode"}]
        mode_warning:
          description: ModeWarning describes the agents whose own configuration makes them less enforcing than Mode.
          type: string
        shed_why: {description: "ShedWhy is Why without a controller that has no limit, and with the most loaded rule's that has one.", type: string}
        shedding_origin: {description: The service has the role origin in the call graph of all services., type: boolean}
        shadow_breakers:
          description: ShadowBreakers has those of OpenBreakers that reject nothing, because of their rule's or agents' mode.
          type: array
          items: {type: string}
        settings:
          description: The active settings of the service and of _all, and the result of merging them.
          type: object
          additionalProperties: false
          required: [own, shared, effective, agents]
          properties:
            own: {$ref: "#/components/schemas/Settings"}
            shared: {$ref: "#/components/schemas/Settings"}
            effective: {$ref: "#/components/schemas/Settings"}
            agents:
              description: The values that the live agents take from their own configuration.
              type: array
              items: {$ref: "#/components/schemas/AgentSetting"}
    Agent:
      description: Agent is one agent's last report.
      type: object
      additionalProperties: false
      required: [id, service, host, version, state, why, mode, revision, first_seen, last_seen, problems, signals, controllers, breakers, traffic]
      properties:
        id: {type: string}
        service: {type: string}
        host: {type: string}
        version: {type: string}
        state: {$ref: "#/components/schemas/AgentState"}
        why: {description: Why is the reason that the agent is stale or silent., type: string}
        mode: {type: string}
        revision: {type: integer, format: int64, minimum: 0}
        first_seen: {type: string, format: date-time}
        last_seen: {type: string, format: date-time}
        problems: {type: array, items: {$ref: "#/components/schemas/AgentProblem"}}
        signals: {$ref: "#/components/schemas/Signals"}
        controllers: {type: array, items: {$ref: "#/components/schemas/Controller"}}
        breakers:
          description: Breakers maps a rule to its breaker's state.
          type: object
          additionalProperties: {type: string}
        traffic:
          description: Traffic is in requests a second.
          allOf: [{$ref: "#/components/schemas/Traffic"}]
    AgentPage:
      description: AgentPage is a page of agents, by service and ID.
      type: object
      additionalProperties: false
      required: [items, total]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Agent"}}
        next: {type: string}
        total: {type: integer}
    RouteLimit:
      description: The concurrency limit of one route.
      type: object
      required: [state, limit, in_flight, baseline_ms, throughput]
      properties:
        state: {description: "probing, limiting or stalled.", type: string}
        signal: {description: What last changed the limit. It is downstream if a service that the route calls is rejecting calls., type: string}
        limit: {description: The requests that may be in flight. It may be fractional., type: number}
        in_flight: {type: integer}
        baseline_ms: {description: The latency without queueing., type: number}
        throughput: {description: Successes a second., type: number}
    BottleneckList:
      description: Up to 50 routes that a service's agents limit, by descending throughput.
      type: object
      additionalProperties: false
      required: [agents, items]
      properties:
        agents: {description: The service's live agents., type: integer}
        items: {type: array, items: {$ref: "#/components/schemas/Bottleneck"}}
    Bottleneck:
      description: One route across the agents that limit it. limit, in_flight and throughput are sums, baseline_ms is the median, and state and signal are those of the most agents.
      allOf:
        - $ref: "#/components/schemas/RouteLimit"
        - type: object
          required: [route, agents, outliers, replicas]
          properties:
            rule: {description: Absent for a route of the service's own controller., type: string}
            route: {type: string}
            agents: {description: The agents that limit the route., type: integer}
            outliers: {type: integer}
            replicas:
              description: The outliers, and then the other agents by ID.
              type: array
              items: {$ref: "#/components/schemas/ReplicaLimit"}
    ReplicaLimit:
      description: One agent's limit on a route.
      allOf:
        - $ref: "#/components/schemas/RouteLimit"
        - type: object
          required: [agent, share]
          properties:
            agent: {type: string}
            share: {description: The agent's fraction of the route's total limit., type: number}
            outlier: {description: "How the agent differs from the others, if it does.", type: string}
    Memory:
      description: The state of an agent's memory gate.
      type: object
      required: [limit_bytes, required_bytes, bytes_per_request, capacity, in_flight, queued]
      properties:
        limit_bytes: {type: number}
        required_bytes: {type: number}
        bytes_per_request: {type: number}
        capacity: {description: The requests in flight that fit., type: number}
        in_flight: {type: integer}
        queued: {type: integer}
    MemoryList:
      description: The agents that have a memory limit or shed for memory. Those that shed the most are first, and then those that require the highest fraction of their limit.
      type: object
      additionalProperties: false
      required: [agents, total, shedding, items]
      properties:
        agents: {description: The service's live agents., type: integer}
        total: {description: The length of items without a limit., type: integer}
        shedding: {description: The agents that shed for memory., type: integer}
        items: {type: array, items: {$ref: "#/components/schemas/ReplicaMemory"}}
    ReplicaMemory:
      description: One agent's memory. limit_bytes is 0 if only the buffer budget sheds.
      allOf:
        - $ref: "#/components/schemas/Memory"
        - type: object
          required: [agent, shed]
          properties:
            agent: {type: string}
            shed: {description: The requests a second that are rejected with the reason memory., type: number}
    GlobalStore:
      description: How an agent counts global rules.
      type: object
      required: [kind, rules, degraded, seconds]
      properties:
        kind: {description: "redis, gossip or none.", type: string}
        rules: {description: The global rules whose mode is not off., type: integer}
        degraded: {description: The agent does not share its counts with every other agent., type: boolean}
        why: {description: The cause of degraded., type: string}
        effect: {description: What the global rules do instead., type: string}
        seconds: {description: "The time since degraded last changed, or since the agent started.", type: number}
    GlobalStoreList:
      description: The agents that have a store of global counters or a global rule. Those that are degraded are first.
      type: object
      additionalProperties: false
      required: [total, degraded, summary, items]
      properties:
        total: {description: The length of items without a limit., type: integer}
        degraded: {type: integer}
        summary: {description: Whether global limits are in effect. It is empty if total is 0., type: string}
        items: {type: array, items: {$ref: "#/components/schemas/ReplicaStore"}}
    ReplicaStore:
      description: One agent's store of global counters.
      allOf:
        - $ref: "#/components/schemas/GlobalStore"
        - type: object
          required: [agent, since]
          properties:
            agent: {type: string}
            since: {description: "When degraded last changed, or when the agent started.", type: string, format: date-time}
    LocalSetting:
      description: A value from an agent's own flags or Config.
      type: object
      required: [name, source, value, effect]
      properties:
        name: {description: "The field of the service's settings, or health_paths.", type: string}
        source: {description: The flag or the field of Config., type: string}
        value: {type: string}
        effect:
          description: applied if the value is in effect, added if it is in effect together with the list in the settings, or replaced if the settings replace it.
          type: string
    AgentSetting:
      description: A value that some of a service's agents have.
      allOf:
        - $ref: "#/components/schemas/LocalSetting"
        - type: object
          required: [agents, agent_ids]
          properties:
            agents: {type: integer}
            agent_ids: {description: Up to three of the agents., type: array, items: {type: string}}
    CallGraph:
      description: The services that call each other or shed, by name, and the calls between them. It uses only the reports of services that the user may read.
      type: object
      additionalProperties: false
      required: [nodes, edges]
      properties:
        nodes: {type: array, items: {$ref: "#/components/schemas/GraphNode"}}
        edges: {type: array, items: {$ref: "#/components/schemas/GraphEdge"}}
    GraphNode:
      description: A service, or a dependency that has no agent.
      type: object
      additionalProperties: false
      required: [name, agents, requests, shed, role]
      properties:
        name: {type: string}
        agents: {description: "0 if no agent reports under this name, or if the user may not read that service.", type: integer}
        requests: {description: Requests a second., type: number}
        shed: {description: "The part of requests that overload control or a breaker rejected, with or without a fallback.", type: number}
        role:
          description: origin if shedding begins at this node. passes_on if it sheds, or its calls are rejected or slow, because of a service that it calls.
          type: string
          enum: [none, origin, passes_on]
        why: {description: The evidence for the role., type: string}
        origins:
          description: The origins that a node with the role passes_on calls, directly or not.
          type: array
          items: {type: string}
    GraphEdge:
      description: The calls from one node to another, in calls a second.
      type: object
      additionalProperties: false
      required: [caller, callee, calls, rejected, withheld]
      properties:
        caller: {type: string}
        callee: {type: string}
        service: {description: The name under which the caller's dependency reports. It is absent if only the callee reports the calls., type: string}
        calls: {description: It includes rejected and withheld., type: number}
        rejected: {description: The calls that the callee shed or responded to with 503., type: number}
        withheld: {description: The calls that the caller's concurrency limit or breaker for the dependency did not send., type: number}
    Settings:
      description: Parsed settings. A field that is not set is absent.
      type: object
      additionalProperties: false
      properties:
        mode: {$ref: "#/components/schemas/Mode"}
        trusted_proxies: {type: array, items: {type: string}}
        trusted_callers: {type: array, items: {type: string}}
        client_ip_header: {type: string}
        jwks_url: {type: string}
        jwt_issuer: {type: string}
        jwt_audience: {type: array, items: {type: string}}
        watch_keys: {type: array, items: {type: string}}
    Rollout:
      description: Rollout reports which agents have applied a change.
      type: object
      additionalProperties: false
      required: [revision, applied, agents, stale]
      properties:
        revision: {type: integer, format: int64, minimum: 0}
        applied: {type: integer}
        agents:
          description: Agents counts those that report. The rollout is complete when Applied equals it.
          type: integer
        stale:
          description: Stale names up to 100 of the agents that have not applied the change.
          type: array
          items: {$ref: "#/components/schemas/StaleAgent"}
        mode_warning:
          description: ModeWarning describes the agents that enforce nothing, whether or not they have applied the change.
          type: string
    StaleAgent:
      description: StaleAgent is an agent that has not applied a change.
      type: object
      additionalProperties: false
      required: [id, service, host, why]
      properties: {id: {type: string}, service: {type: string}, host: {type: string}, why: {type: string}}
    Series:
      description: Series has columns of figures for charts. Each column has a value for each of Times, which is null where no agent reported.
      type: object
      additionalProperties: false
      required: [step, times, decisions, limit, in_flight, queued, p99_ms, latency_ms, cpu, load, error_rate, memory, local_demand, dependency_demand, targets, breakers, changes]
      properties:
        step:
          description: Step is the seconds between Times, which are Unix seconds, oldest first.
          type: integer
        times: {type: array, items: {type: integer, format: int64, minimum: 0}}
        decisions:
          description: Decisions has a column for each outcome and reason seen.
          type: array
          items: {$ref: "#/components/schemas/DecisionSeries"}
        limit:
          description: Limit and InFlight are sums over the agents; Limit is null while there is none.
          type: array
          items: {type: number, nullable: true}
        in_flight: {type: array, items: {type: number, nullable: true}}
        queued: {type: array, items: {type: number, nullable: true}}
        p99_ms:
          description: The signals are those of the worst agent.
          type: array
          items: {type: number, nullable: true}
        latency_ms: {type: array, items: {type: number, nullable: true}}
        cpu: {type: array, items: {type: number, nullable: true}}
        load: {type: array, items: {type: number, nullable: true}}
        error_rate: {type: array, items: {type: number, nullable: true}}
        memory:
          description: Memory is null for agents without a memory limit.
          type: array
          items: {type: number, nullable: true}
        local_demand: {type: array, items: {type: number, nullable: true}}
        dependency_demand: {type: array, items: {type: number, nullable: true}}
        targets:
          description: Targets has the active targets; those not set are 0.
          allOf: [{$ref: "#/components/schemas/Signals"}]
        breakers: {type: array, items: {$ref: "#/components/schemas/BreakerSeries"}}
        changes:
          description: Changes has the newest 100 changes in the window, those of _all included.
          type: array
          items: {$ref: "#/components/schemas/Change"}
    DecisionSeries:
      description: DecisionSeries is one kind of decision, in requests a second.
      type: object
      additionalProperties: false
      required: [outcome, reason, shadow, values]
      properties:
        outcome: {type: string}
        reason: {type: string}
        shadow:
          description: Shadow marks what would have happened; those requests are counted as allowed too.
          type: boolean
        values: {type: array, items: {type: number, nullable: true}}
    BreakerSeries:
      description: BreakerSeries is the worst state of a rule's breaker on any agent.
      type: object
      additionalProperties: false
      required: [rule, states]
      properties:
        rule: {type: string}
        states:
          description: States are closed, half_open, open, or empty where nothing was reported.
          type: array
          items: {type: string}
    RuleFigures:
      description: The rules, ranked by the number of requests that they matched in a window.
      type: object
      additionalProperties: false
      required: [step, times, items, shed_routes, shed_priorities]
      properties:
        step: {type: integer}
        times: {type: array, items: {type: integer, format: int64, minimum: 0}}
        items: {type: array, items: {$ref: "#/components/schemas/RuleFigure"}}
        shed_routes:
          description: ShedRoutes and ShedPriorities estimate the service's requests that overload control rejected in the last minute.
          type: array
          items: {$ref: "#/components/schemas/KeyCount"}
        shed_priorities: {type: array, items: {$ref: "#/components/schemas/KeyCount"}}
    RuleFigure:
      description: The metrics of one rule. A rule of _all is named _all/<name>.
      type: object
      additionalProperties: false
      required: [rule, totals, hits, turned_away, shadow, breaker, busiest, most_refused, version]
      properties:
        rule: {type: string}
        totals:
          description: Totals counts the requests in the window.
          allOf: [{$ref: "#/components/schemas/Traffic"}]
        hits:
          description: The fields hits, turned_away and shadow count matched, rejected and shadow-rejected requests for each of Times.
          type: array
          items: {type: number}
        turned_away: {type: array, items: {type: number}}
        shadow: {type: array, items: {type: number}}
        breaker:
          description: Breaker is the worst state now, and empty for a rule without one.
          type: string
        busiest:
          description: Busiest and MostRefused are estimates for about the last minute.
          type: array
          items: {$ref: "#/components/schemas/KeyCount"}
        most_refused: {type: array, items: {$ref: "#/components/schemas/KeyCount"}}
        version:
          description: Version covers only the requests that the newest reported revision of the rule decided.
          type: object
          additionalProperties: false
          required: [revision, since, totals, most_refused]
          properties:
            revision: {description: "Revision is that of the rule's document, or 0 if the agents do not report it.", type: integer, format: int64}
            since: {description: Totals counts the requests that were reported from Since on., type: string, format: date-time}
            totals: {$ref: "#/components/schemas/Traffic"}
            most_refused: {type: array, items: {$ref: "#/components/schemas/KeyCount"}}
    LiveEvent:
      description: "LiveEvent is the data of the stream's \"live\" event, sent at once and then every second."
      type: object
      additionalProperties: false
      required: [at, etcd, services]
      properties:
        at: {type: string, format: date-time}
        etcd:
          description: Etcd is empty while etcd is reachable, and otherwise describes the error.
          type: string
        services: {type: array, items: {$ref: "#/components/schemas/Service"}}
    ChangeEvent:
      description: "ChangeEvent is the data of the stream's \"change\" event, sent when entries change by any means."
      type: object
      additionalProperties: false
      required: [entries, many]
      properties:
        entries:
          description: "Entries names what changed. If Many is set it is incomplete: read everything again."
          type: array
          items: {$ref: "#/components/schemas/ChangedEntry"}
        many: {type: boolean}
    ChangedEntry:
      description: ChangedEntry is an entry that was written or deleted.
      type: object
      additionalProperties: false
      required: [service, kind, name, key, revision, deleted]
      properties:
        service: {type: string}
        kind: {$ref: "#/components/schemas/Kind"}
        name:
          description: Name is the document's name or the overridden rule's, and empty for settings.
          type: string
        key: {description: "Key is the overridden key, and empty for the other kinds.", type: string}
        revision: {type: integer, format: int64, minimum: 0}
        deleted: {type: boolean}
    Report:
      description: "Report is one agent's state, and what it decided since its previous report. It has no timestamp: the control plane stamps it, so clocks need not agree."
      type: object
      required: [format, service, agent, host, version, seconds, mode, revision, signals]
      properties:
        format: {type: integer}
        service: {type: string}
        agent: {description: Agent is unique to one run of one agent., type: string}
        host: {type: string}
        version: {type: string}
        dependency: {description: "Dependency marks an agent around outgoing calls, which follows no rule of _all.", type: boolean}
        leaving: {description: Leaving marks the last report of an agent that is closing., type: boolean}
        gossip_address: {description: "GossipAddress is the IP address and port at which the agent listens for gossip, if it does.", type: string}
        seconds: {description: Seconds is the length of time that the counts cover., type: number}
        mode: {description: "Mode is the effective mode: enforce, shadow or off.", type: string}
        revision:
          description: Revision is the etcd revision up to which the agent has seen every change to its rules, overrides and settings. What it could not apply is in Problems.
          type: integer
          format: int64
          minimum: 0
        problems: {type: array, items: {$ref: "#/components/schemas/AgentProblem"}}
        decisions:
          description: Decisions counts each request once, by its outcome.
          type: array
          items: {$ref: "#/components/schemas/Count"}
        rules:
          description: Rules has the rules that matched a request, or whose breaker is not closed.
          type: array
          items: {$ref: "#/components/schemas/RuleReport"}
        controllers: {type: array, items: {$ref: "#/components/schemas/Controller"}}
        signals: {$ref: "#/components/schemas/Signals"}
        bottlenecks:
          description: The 20 limited routes with the highest throughput.
          type: array
          items:
            allOf:
              - $ref: "#/components/schemas/RouteLimit"
              - {type: object, required: [route], properties: {rule: {type: string}, route: {type: string}}}
        memory: {$ref: "#/components/schemas/Memory"}
        global_store: {$ref: "#/components/schemas/GlobalStore"}
        local_settings: {type: array, items: {$ref: "#/components/schemas/LocalSetting"}}
        callers:
          description: The requests of up to 100 trusted callers, and the part of them that the agent shed.
          type: array
          items:
            type: object
            required: [service, requests]
            properties: {service: {type: string}, requests: {type: integer}, shed: {type: integer}}
        calls:
          description: The calls of a dependency's agent, and the attempts that were rejected for the dependency's overload or one further down.
          type: object
          required: [caller, dependency]
          properties:
            caller: {type: string}
            dependency: {type: string}
            propagates: {type: boolean}
            shed: {type: integer}
            shed_downstream: {type: integer}
        answers_queries: {description: AnswersQueries reports that the agent reads the queries in a reply., type: boolean}
        heavy_keys:
          description: HeavyKeys has the heaviest keys of global rules whose usage has changed.
          type: array
          items: {type: object, additionalProperties: true}
        shed:
          description: Shed has the most frequent routes and priorities among the requests that overload control rejected.
          type: object
          properties:
            routes: {type: array, items: {$ref: "#/components/schemas/KeyCount"}}
            priorities: {type: array, items: {$ref: "#/components/schemas/KeyCount"}}
    ReportReply:
      description: ReportReply is the control plane's response to a Report.
      type: object
      required: [format, agents]
      properties:
        format: {type: integer}
        agents:
          description: Agents is the number of live agents of the service, this one included.
          type: integer
        gossip_peers:
          description: GossipPeers has the gossip addresses of up to 8 other live agents of the service.
          type: array
          items: {type: string}
        baselines:
          description: Baselines has the routes on which at least a quarter of the service's agents shed, each with the median of their baselines.
          type: array
          items:
            type: object
            required: [route, baseline_ms]
            properties:
              rule: {type: string}
              route: {type: string}
              baseline_ms: {type: number}
        queries:
          description: Queries ask the agent for the usage of keys, or for the decision on a request. It posts each answer to /answers.
          type: array
          items: {type: object, additionalProperties: true}
    AgentProblem:
      description: AgentProblem is an error that an operator should fix.
      type: object
      required: [message]
      properties:
        key:
          description: Key and Revision name the value that the agent could not apply, if any.
          type: string
        revision: {type: integer, format: int64, minimum: 0}
        rule: {description: "Rule names the rule that cannot work as written, if any.", type: string}
        message: {type: string}
    Count:
      description: Count is a number of decisions of one kind.
      type: object
      required: [outcome, "n"]
      properties:
        outcome: {description: "Outcome is allowed, delayed, refused, shed or fallback.", type: string}
        reason:
          description: Reason is a word from a small fixed set, such as quota or cpu, and is empty for a plain admission.
          type: string
        shadow:
          description: "Shadow marks what would have happened: the request itself was admitted, and is counted as allowed too."
          type: boolean
        "n": {type: integer, minimum: 0}
    RuleReport:
      description: RuleReport has one rule's metrics.
      type: object
      required: [rule]
      properties:
        rule: {type: string}
        decisions:
          description: Decisions counts the matching requests that were admitted or shed for overload, and those that this rule rejected.
          type: array
          items: {$ref: "#/components/schemas/Count"}
        busiest:
          description: Busiest and MostRefused are estimates, from a sample of requests.
          type: array
          items: {$ref: "#/components/schemas/KeyCount"}
        most_refused: {type: array, items: {$ref: "#/components/schemas/KeyCount"}}
        breaker:
          description: Breaker is closed, half_open or open, and empty for a rule without one.
          type: string
        shadow: {description: Shadow reports that the rule's own mode is shadow., type: boolean}
        revision: {description: Revision is that of the rule's document., type: integer, format: int64}
        superseded:
          description: Superseded is the part of Decisions that earlier revisions made.
          type: array
          items: {$ref: "#/components/schemas/Count"}
    KeyCount:
      description: KeyCount is a number of requests with one key.
      type: object
      required: [key, "n", used]
      properties:
        key: {type: string}
        "n": {type: integer, minimum: 0}
        used:
          description: Used is the share of its limit that the key had used when last seen, from 0 to 1.
          type: number
    Controller:
      description: Controller is the state of one adaptive controller.
      type: object
      required: [strategy, state, why, limit, in_flight, queued, scale, baseline_ms, signals, targets]
      properties:
        rule: {description: Rule is empty for the service's own controller., type: string}
        strategy: {type: string}
        state: {type: string}
        why:
          description: Why is one sentence for an operator, and Signal what moved the limit last.
          type: string
        signal: {type: string}
        limit: {description: "Limit is the concurrency limit, and 0 while there is none.", type: integer}
        in_flight: {type: integer}
        queued: {type: integer}
        scale: {description: Scale is the share of its rate that the rule now allows., type: number}
        baseline_ms: {type: number}
        signals: {$ref: "#/components/schemas/Signals"}
        targets:
          description: Targets holds the targets that the rule sets; the others are 0.
          allOf: [{$ref: "#/components/schemas/Signals"}]
    Signals:
      description: Signals are the inputs of overload control. CPU and ErrorRate are fractions, and Load is for each core.
      type: object
      required: [p99_ms, latency_ms, cpu, load, error_rate]
      properties:
        p99_ms: {type: number}
        latency_ms: {type: number}
        cpu: {type: number}
        load: {type: number}
        error_rate: {type: number}
        memory:
          description: Memory is the fraction of its memory limit that the process requires. It is absent if there is no limit.
          type: number
        local_demand:
          description: LocalDemand is demand divided by capacity for the agent's own resources. It is absent if 0.
          type: number
        dependency_demand:
          description: DependencyDemand is the same for what its requests wait for.
          type: number
    Clause:
      description: Clause is one comparison and its result.
      type: object
      additionalProperties: false
      required: [field, text, result]
      properties:
        field: {description: "Field is path, methods, host, when or key.", type: string}
        text: {type: string}
        result: {type: boolean}
        values: {type: array, items: {$ref: "#/components/schemas/Value"}}
        parts:
          description: Parts are the comparisons of a condition that has more than one.
          type: array
          items: {$ref: "#/components/schemas/Clause"}
    Value:
      description: Value is the value of an attribute. A credential is shown as its digest.
      type: object
      additionalProperties: false
      required: [name, value, present]
      properties: {name: {type: string}, value: {type: string}, present: {type: boolean}}
    OverrideTrace:
      description: OverrideTrace says whether one override applied.
      type: object
      additionalProperties: false
      required: [field, text, result, line, applied, sets]
      properties:
        field: {description: "Field is path, methods, host, when or key.", type: string}
        text: {type: string}
        result: {type: boolean}
        values: {type: array, items: {$ref: "#/components/schemas/Value"}}
        parts:
          description: Parts are the comparisons of a condition that has more than one.
          type: array
          items: {$ref: "#/components/schemas/Clause"}
        own:
          description: Own marks an override stored for the key alone. Line then counts in its text.
          type: boolean
        line: {type: integer}
        expired: {type: boolean}
        scheduled: {description: Scheduled marks an override whose start is in the future., type: boolean}
        applied: {type: boolean}
        sets: {description: Sets is the override as an English sentence., type: string}
        note: {type: string}
    Explanation:
      description: Explanation describes how the rules apply to one request.
      type: object
      additionalProperties: false
      required: [summary, outcome, priority, rules, omitted, effective]
      properties:
        summary: {description: Summary is a sentence or two., type: string}
        outcome:
          description: Outcome, Reason and Rule are the decision if no key had used anything, the service were not overloaded, and no breaker had opened by itself.
          type: string
        reason: {type: string}
        rule: {type: string}
        priority: {type: string}
        adaptive:
          description: Adaptive and Fallback name the rules that supply them, if any.
          type: string
        fallback: {type: string}
        rules:
          description: Rules has those that match, the most specific first, and then the others.
          type: array
          items: {$ref: "#/components/schemas/RuleExplanation"}
        omitted:
          description: Omitted is the number of rules that do not match and are not listed.
          type: integer
        effective:
          description: Effective is the outcome that the service gives now, with its agents' modes, counters and breakers. It is a rejection if any agent that answered rejects the request.
          type: string
        notes:
          description: Notes lists what Summary assumes or could not verify.
          type: array
          items: {type: string}
    RuleExplanation:
      description: RuleExplanation is one rule's part of an Explanation.
      type: object
      additionalProperties: false
      required: [rule, document, mode, applies, why, matched, match]
      properties:
        rule: {type: string}
        document: {type: string}
        mode: {type: string}
        applies:
          description: Applies is false for a rule that matches but is not applied; Why gives the reason.
          type: boolean
        why: {type: string}
        matched: {type: boolean}
        match:
          description: Match has a clause for each of path, methods, host and when that the rule states.
          type: array
          items: {$ref: "#/components/schemas/Clause"}
        key: {description: The rest is set only for a rule that matches and has a quota., type: string}
        key_values: {type: array, items: {$ref: "#/components/schemas/Value"}}
        overrides: {type: array, items: {$ref: "#/components/schemas/OverrideTrace"}}
        quota: {$ref: "#/components/schemas/QuotaExplanation"}
    QuotaExplanation:
      description: QuotaExplanation is the limit for the request's key, after overrides.
      type: object
      additionalProperties: false
      required: [cost]
      properties:
        rate: {description: Rate is absent if the rule limits only concurrency., type: number}
        period: {type: string}
        algorithm: {type: string}
        capacity: {type: number}
        cost: {type: number}
        concurrency: {type: integer}
        max_wait: {type: string}
