// Starts oidc-provider on loopback, prints its address, and reads its one client and everybody's claims from the input.
import { once } from "node:events";
import { createServer } from "node:https";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const server = createServer({ cert: process.env.CERTIFICATE, key: process.env.KEY }).listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `https://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;
console.log(issuer);

const { client, people } = JSON.parse(await text(process.stdin));
const provider = new Provider(issuer, {
  clients: [client],
  claims: { email: ["email", "email_verified"], profile: ["groups", "roles"] },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...people[sub] }) }),
});
server.on("request", provider.callback());
console.log("ready");
