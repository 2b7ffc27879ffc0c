// Reports through the real client to the server URL and with the key that it is given.
import { Exceptionless } from "@exceptionless/node";

const [serverUrl, apiKey] = process.argv.slice(2);
const print = (...words) => console.log(...words);
const ignore = () => {};
await Exceptionless.startup((config) => {
  Object.assign(config, { serverUrl, apiKey });
  config.services.log = { trace: ignore, info: ignore, warn: print, error: print };
});
const { queue, submissionClient } = Exceptionless.config.services;
queue.onEventsPosted((events, response) => print("posted", events.length, response.status));

await Exceptionless.createException(new TypeError("café is closed")).setReferenceId("order-12345").submit();
await Exceptionless.submitLog("cart", "slow", "warn");
await Exceptionless.submitFeatureUsage("checkout");
await Exceptionless.processQueue();

const description = { email_address: "ann@example.com", description: "I clicked" };
print("description", (await submissionClient.submitUserDescription("order-12345", description)).status);
print("heartbeat", (await submissionClient.submitHeartbeat("ann", false)).status);
for (const version of [0, 7]) {
  const { status, data } = await submissionClient.getSettings(version);
  print("settings", status, JSON.stringify(data));
}
