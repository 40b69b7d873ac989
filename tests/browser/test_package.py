"""The client as a front-end developer gets it: from npm, with types from the OpenAPI schema, as the docs show."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from motive_django import SYSTEM, services
from tests.api.test_openapi import VERSIONS, generate
from tests.browser import site
from tests.browser.charts import Filing
from tests.conftest import need
from tests.support.servers import wait_until

pytestmark = pytest.mark.once
ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / "node_modules"
DOCS = (ROOT / "docs" / "serving" / "browser.md").read_text()
STRICT = ["--strict", "--noEmit", "--target", "es2023", "--module", "preserve", "--jsx", "react-jsx"]

# tsc fails if a line that follows @ts-expect-error compiles.
PROGRAM = """
import { Draft, Refused } from "motive-django";
import type { components, paths } from "./SCHEMA";

type Schemas = components["schemas"];
type Save = paths["/filings/{id}/"]["patch"]["requestBody"]["content"]["application/json"];
type Send = paths["/filings/{id}/send/"]["post"]["requestBody"]["content"]["application/json"];
declare const snapshot: Schemas["FilingSnapshot"];

export const saves: Save[] = [
  { context: { name: "Acme" }, base: { name: "" } },
  { context: { address: { city: "Oslo" }, owners: { r1: { share: 1 } }, answers: { any: [1] } } },
  // @ts-expect-error
  { context: { nmae: "Acme" } },
  // @ts-expect-error
  { context: { address: { ctiy: "Oslo" } } },
];
// @ts-expect-error
export const sends: Send[] = [{ event: "Pya" }];
sends.push({ event: "Pay", data: {} });

const draft = new Draft<Schemas["FilingSnapshot"], Schemas["FilingCommands"]>({ url: "", actor: "", snapshot });
export const city: string | undefined = draft.get("address.city");
draft.edit("name", "Acme");
draft.edit(`owners.${snapshot.id}.name`, "P");
draft.edit(["owners", snapshot.id], { share: 1 });
draft.edit(["directors", 0, "name"], "P");
draft.edit("answers.any.depth", 1);
draft.remove("directors.0");
draft.fire("Next").catch((error) => error instanceof Refused && error.errors.name);
draft.fire("Pay", { card: "visa" }).then(({ state }) => state.includes("Paid"));
draft.fire("Confirm", {}, { summary: true });
draft.addEventListener("settled", ({ detail }) => detail.snapshot?.context.name);
// @ts-expect-error
draft.fire("Pya");
// @ts-expect-error
draft.fire("Pay", { crad: "visa" });
// @ts-expect-error
draft.edit("nmae", "Acme");
// @ts-expect-error
draft.edit("name", 1);
// @ts-expect-error
draft.get("owners.r1.nmae");
// @ts-expect-error
draft.remove(["address", "ctiy"]);
// @ts-expect-error
draft.snapshot.state.includes("Piad");
// @ts-expect-error
new Draft({ url: "", actor: "", snapshot }).fire("Pya");
new Draft({ url: "", actor: "", snapshot }).fire("Pay");
new Draft({ url: "", actor: "", snapshot: JSON.parse("") }).edit("any.path", 1);
"""


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def example(language, word):
    [found] = [code for code in re.findall(f"```{language}\n(.*?)```", DOCS, re.DOTALL) if word in code]
    return found


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with the client installed from its tarball. The folder above it lends React."""
    need(shutil.which("npm") and TOOLS.exists(), "TypeScript (npm install)")
    (above := tmp_path_factory.mktemp("npm")).joinpath("node_modules").symlink_to(TOOLS)
    (folder := above / "project").mkdir()
    (folder / "package.json").write_text('{"type": "module"}')
    tarball = run("npm", "pack", "--silent", ROOT, cwd=folder).strip()
    run("npm", "install", "--offline", "--no-audit", "--no-fund", f"./{tarball}", cwd=folder)
    (folder / "name.tsx").write_text(example("tsx", "useSyncExternalStore"))
    return folder


def test_the_module_matches_its_declarations(project):
    run(TOOLS / ".bin" / "tsc", cwd=ROOT)


def test_a_program_compiles_strictly_and_a_misspelt_name_does_not(project):
    for name, version in zip(("schema", "newer"), VERSIONS, strict=True):
        (project / f"{name}.json").write_text(json.dumps(generate(version, site.router.urls)))
        run(TOOLS / ".bin" / "openapi-typescript", f"{name}.json", "-o", f"{name}.d.ts", cwd=project)
        (project / f"use-{name}.ts").write_text(PROGRAM.replace("SCHEMA", name))
    known = """import { Draft } from "motive-django"; declare const url: string, actor: string, snapshot: any;
        declare let token: string; declare function renewToken(): Promise<string>;"""
    (project / "bearer.ts").write_text(known + example("js", "Bearer"))
    run(TOOLS / ".bin" / "tsc", *STRICT, "use-schema.ts", "use-newer.ts", "name.tsx", "bearer.ts", cwd=project)


def test_the_react_example_saves_for_an_editor_and_shows_the_owners_change(project, person, alice, bob):
    services.start(Filing, "1", actor=SYSTEM, owner=alice)
    (project / "main.jsx").write_text("""
        import { createRoot } from "react-dom/client";
        import { Name } from "./name";
        createRoot(document.body.appendChild(document.createElement("div"))).render(<Name />);
    """)
    bundle = run(TOOLS / ".bin" / "esbuild", "main.jsx", "--bundle", "--format=esm", "--jsx=automatic", cwd=project)
    page = person(bob).open("/blank/")
    page.add_script_tag(content=bundle, type="module")
    page.get_by_role("textbox").press_sequentially("Acme")
    expect(page.get_by_text("saved")).to_be_visible()
    saved = services.load(Filing, "1", actor=alice)
    assert saved.context.name == "Acme"
    services.autosave(Filing, "1", actor=alice, context={"staff": 7}, token=saved.token)
    expect(page.get_by_text("7 staff")).to_be_visible()


def test_the_htmx_example_draws_its_fragment_again(project, person, alice):
    draft = services.start(Filing, "1", actor=SYSTEM, owner=alice)
    page = person(alice).open("/blank/")
    htmx = (TOOLS / "htmx.org" / "dist" / "htmx.js").read_text()
    page.route("**/own/", lambda route: route.fulfill(content_type="text/html", body=body))
    body = f"<script>{htmx}</script>{example('html', 'hx-trigger')}"
    page.goto("/own/")
    wait_until(lambda: page.evaluate("0") or ("GET", "/filings/1/", 200) in site.requests)
    services.autosave(Filing, "1", actor=alice, context={"staff": 7}, token=draft.token)
    expect(page.locator("[hx-get]")).to_have_text("7")
