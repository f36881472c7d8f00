// Shows our server-rendered pages inside Airflow's UI, with Airflow's own React and router.
const { createElement, useEffect, useRef, useState } = globalThis.React;
const { useLocation, useNavigate } = globalThis.ReactRouterDOM;

const script = new URL(import.meta.url);
const airflow = new URL("..", script);
const NO_ANSWER = "Airflow does not answer, so this page may be out of date. It keeps trying.";

// A page is a tab, at /dags/x/plugin/audit-trends, or fills the window, at /plugin/audit/dags/x.
const OUR_PART = /\/plugin\/audit[\w-]*/;
const isPhone = () => innerWidth < 800; // there, Airflow's grid pushes its tabs off the screen

// Where Airflow keeps the user's choice. It does not pass it to plugins.
function timeZone() {
  return JSON.parse(localStorage.getItem("timezone")) ?? Intl.DateTimeFormat().resolvedOptions().timeZone;
}

async function request(address, options) {
  const url = new URL(`${airflow}audit${address}`);
  url.searchParams.set("tz", timeZone());
  const answer = await fetch(url, options);
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  for (const link of page.querySelectorAll('a[href^="?"]')) {
    link.href = location.pathname + link.getAttribute("href"); // Airflow has a <base>
  }
  return { ok: answer.ok, page: page.querySelector(".audit") };
}

// Changes only what differs, so that focus, typed text and open details outlast a refresh.
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!shown.attributes || shown.nodeName !== fresh.nodeName) return shown.replaceWith(fresh);
  for (const name of shown.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) shown.setAttribute(name, value);
  const [old, children] = [[...shown.childNodes], [...fresh.childNodes]];
  children.forEach((child, place) => (old[place] ? patch(old[place], child) : shown.append(child)));
  old.slice(children.length).forEach((child) => child.remove());
}

function Page() {
  const navigate = useNavigate();
  const { pathname, search } = useLocation();
  const address = (pathname.replace(OUR_PART, "") || "/") + search;
  const holder = useRef();
  const [warning, setWarning] = useState("");
  const [reloads, setReloads] = useState(0);
  const reload = () => setReloads((count) => count + 1);

  useEffect(() => {
    if (isPhone() && pathname.startsWith("/dags/")) navigate(`/plugin/audit${address}`, { replace: true });
  }, [address]);

  useEffect(() => {
    const onStorage = (event) => event.key === "timezone" && reload();
    const listening = new AbortController();
    for (const name of ["storage", "local-storage"]) addEventListener(name, onStorage, listening);
    return () => listening.abort();
  }, []);

  useEffect(() => {
    const leaving = new AbortController();
    let timer;
    async function load(isRefresh) {
      try {
        if (isRefresh && document.hidden) return;
        const { page } = await request(address, { signal: leaving.signal });
        patch(holder.current.firstChild, page);
        if (!isRefresh) holder.current.querySelector("form[method=get]")?.reset();
        setWarning("");
      } catch {
        if (!leaving.signal.aborted) setWarning(NO_ANSWER);
      } finally {
        const seconds = holder.current?.firstChild.dataset.refresh ?? 5;
        if (!leaving.signal.aborted) timer = setTimeout(load, seconds * 1000, true);
      }
    }
    if (!holder.current.firstChild) holder.current.innerHTML = "<p role=status>Loading…</p>";
    load(false);
    return () => (leaving.abort(), clearTimeout(timer));
  }, [address, reloads]);

  function onClick(event) {
    const link = event.target.closest("a[href]:not([target])");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    navigate(link.href.slice(airflow.href.length - 1));
    if (link.rel) holder.current.scrollIntoView();
  }

  async function onSubmit(event) {
    event.preventDefault();
    const form = event.target;
    const fields = [...new FormData(form, event.submitter)].filter(([, value]) => value);
    if (form.method === "get") return navigate(`${pathname}?${new URLSearchParams(fields)}`);
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    try {
      const headers = { "Content-Type": "application/json", "X-Audit-Page": "1" };
      const body = JSON.stringify(Object.fromEntries(fields));
      const { ok, page } = await request(form.dataset.address, { method: "POST", headers, body });
      if (ok) form.reset(), reload();
      else setWarning(page.querySelector(".notice").textContent);
    } catch {
      setWarning("Airflow did not answer. Try again.");
    }
    form.ariaBusy = null;
  }

  // React does not tell of submits from forms that it has not rendered.
  useEffect(() => {
    const listening = new AbortController();
    holder.current.addEventListener("click", onClick, listening);
    holder.current.addEventListener("submit", onSubmit, listening);
    return () => listening.abort();
  });

  const alert = warning && createElement("p", { role: "alert", className: "audit-warning" }, warning);
  return createElement("div", null, alert, createElement("div", { ref: holder }));
}

globalThis[script.searchParams.get("name")] = Page;
