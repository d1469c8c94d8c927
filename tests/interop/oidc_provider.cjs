// oidc-provider, with one client and its own login pages. Prints its port.
// A user's name is their groups, joined by dots. POST /forge has the next ID tokens changed and
// signed again with the provider's own key, so that only the claim under test is wrong.
const { createServer } = require("node:http");
const { generateKeyPairSync, sign } = require("node:crypto");
const { pathToFileURL } = require("node:url");

const newKey = () => generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
const [key, strangersKey] = [newKey(), newKey()];
const encoded = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
let forgery = null;

function forged(token) {
  const { alg, stranger, ...changes } = forgery;
  const [header, claims] = token.split(".", 2).map((each) => JSON.parse(Buffer.from(each, "base64url")));
  const signed = `${encoded({ ...header, alg: alg ?? header.alg })}.${encoded({ ...claims, ...changes })}`;
  const signature = sign("sha256", Buffer.from(signed), stranger ? strangersKey : key);
  return `${signed}.${alg === "none" ? "" : signature.toString("base64url")}`;
}

const server = createServer().listen(0, "127.0.0.1", async () => {
  console.info = console.warn = () => {};
  const { Provider } = await import(pathToFileURL(require.resolve("oidc-provider")));
  const provider = new Provider(`http://127.0.0.1:${server.address().port}`, {
    clients: [{ client_id: "hyoid", client_secret: "s3cret +/:", redirect_uris: [process.argv[2]] }],
    jwks: { keys: [key.export({ format: "jwk" })] },
    cookies: { keys: ["for tests"] },
    pkce: { required: () => true },
    claims: { profile: ["name", "preferred_username", "groups"] },
    findAccount: (_, sub) => ({
      accountId: sub,
      claims: () => ({ sub, name: "Test <b>User</b>", preferred_username: sub, groups: sub.split(".") }),
    }),
  });
  provider.use(async (context, next) => {
    if (context.path === "/forge") {
      forgery = JSON.parse(Buffer.concat(await context.req.toArray()));
      return (context.status = 204);
    }
    await next();
    if (forgery && context.body?.id_token) context.body.id_token = forged(context.body.id_token);
    // Its pages would load a font from the internet.
    if (typeof context.body === "string") context.body = context.body.replace(/@import[^;]*;/g, "");
  });
  server.on("request", provider.callback());
  console.log(server.address().port);
});
