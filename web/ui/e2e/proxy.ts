import { once } from "node:events";
import { createServer, request } from "node:http";
import type { AddressInfo } from "node:net";
import { onTestFinished } from "vitest";

/**
 * Starts a reverse proxy for the current test, and returns its origin. getUpstreamURL maps the path of a request to
 * its upstream URL, or to undefined for a 404.
 */
export async function startProxy(getUpstreamURL: (path: string) => string | undefined): Promise<string> {
  const proxy = createServer(({ url = "", method, headers }, response) => {
    const upstreamURL = getUpstreamURL(url);
    if (!upstreamURL) {
      response.writeHead(404).end();
      return;
    }
    const upstream = request(upstreamURL, { method, headers }, (upstreamResponse) => {
      upstreamResponse.on("error", () => response.destroy());
      upstreamResponse.pipe(response.writeHead(upstreamResponse.statusCode ?? 502, upstreamResponse.headers));
    });
    response.req.pipe(upstream);
    response.on("close", () => upstream.destroy());
    upstream.on("error", () => (response.headersSent ? response.destroy() : response.writeHead(502).end()));
  }).listen(0, "127.0.0.1");
  onTestFinished(() => void proxy.close());
  await once(proxy, "listening");
  return `http://127.0.0.1:${(proxy.address() as AddressInfo).port}`;
}
