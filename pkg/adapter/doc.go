// Package adapter defines the types that connect a framework or a protocol to an agent. A program
// that uses the existing adapters does not need it.
//
// An adapter translates and never decides. It uses one of these methods of agent.Agent:
//
//   - ServeRequest, for a server framework that is built on net/http. See [HTTPOptions].
//   - Begin, for any other server. See [Options] and [Handler].
//   - Send and OpenStream, for a client. See [Exchange].
//   - Check, for a gateway that carries the request itself. See [Check].
//
// Header names are in canonical form throughout, as [net/http.CanonicalHeaderKey] returns them.
// The agent may retain the strings of a request, so they must not point into a reused buffer.
package adapter
