// Builds the package, the service's /client.js and the tag, and pastes the tag where the manual shows it.
// With --check it writes nothing, and fails if any of them is out of date.

import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { buildSync } from "esbuild";

function bundle(source, options) {
  const { outputFiles } = buildSync({ entryPoints: [source], bundle: true, minify: true, write: false, ...options });
  return outputFiles[0].text;
}

const banner = { js: "// The stream-app client. Made from javascript/ by npm run build." };
const asModule = { format: "esm", target: "es2022", banner };
// Properties that never leave a browser's bundle. Those of `View` and `Handover` pass from the tag to client.js.
const mangleProps =
  /^(calls|dispatch|isEarly|isIntact|isRefused|keepOwnCopy|kept|line|mayLog|page|replacement|rows|settle|tag|undo|usual|view|words)$/;
// It is pasted into templates, some of which give template literals a meaning of their own.
const tag = bundle("javascript/tag.ts", {
  format: "iife",
  target: "es2021",
  supported: { "template-literal": false },
  mangleProps,
});
const pasted = (path) =>
  readFileSync(path, "utf8").replace(/(?<=window\.streamApp = \(\) => \{\};\n *)\S.*\n/, () => tag);

const built = {
  "stream_app/client/client.js": bundle("javascript/index.ts", asModule),
  "stream_app/web/built/client.js": bundle("javascript/for-browsers.ts", { ...asModule, mangleProps }),
  "stream_app/web/built/tag.js": tag,
};
for (const path of ["docs/start/your-site.md", "docs/example-site/tag.js"]) built[path] = pasted(path);

for (const [path, text] of Object.entries(built)) {
  if (!process.argv.includes("--check")) writeFileSync(path, text);
  else if (!existsSync(path) || readFileSync(path, "utf8") !== text) {
    console.error(`${path} is out of date: run \`npm run build\``);
    process.exitCode = 1;
  }
}
