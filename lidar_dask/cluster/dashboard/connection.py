"""What the browser does by itself: it tells of a lost connection, and loads the page again once the scheduler answers.

Bokeh's own way to reconnect is turned off. It gives up after a few tries, and the page that it restores misses updates.
"""

LOST_MILLISECONDS = 5000  # without a word from the scheduler, which may be dead, stalled, or behind a broken tunnel

# Bokeh draws into shadow roots, which the document's rules do not reach. Its variables do.
HEAD = """
<style>
  html body { display: block; height: auto; padding: 0; }
  body .navbar { margin: 0; }
  body.lost { --if-lost: inline; --unless-lost: none; }
  body.lost .content { filter: grayscale(1); }
  #lost { position: sticky; top: 0; z-index: 2; padding: 12px; background: #b3261e; color: white; }
</style>
<script>
  let lostTimer, lastHeard, isLost = false, isWatching = false;

  function heardFromScheduler(isLastWord = false) {
    lastHeard = new Date().toLocaleTimeString();
    isLost = false;
    document.getElementById("lost")?.remove();
    document.body.classList.remove("lost");
    clearTimeout(lostTimer);
    if (!isLastWord) lostTimer = setTimeout(tellOfLoss, LOST_MILLISECONDS);
  }

  function tellOfLoss() {
    const notice = Object.assign(document.createElement("div"), {id: "lost", role: "alert"});
    notice.textContent = `The connection to the cluster is lost. This page is as it was at ${lastHeard}, ` +
      "and catches up if the cluster answers again. To see how a job stands now, run: lidar-dask status DIR";
    document.body.prepend(notice);
    document.body.classList.add("lost");
    isLost = true;
    if (!isWatching) reloadOnceItAnswers();
  }

  async function reloadOnceItAnswers() {
    const ask = address => fetch(address, {cache: "no-store", signal: AbortSignal.timeout(10000)}).catch(() => null);
    isWatching = true;
    while (isLost) {
      const answer = await ask("health");
      await new Promise(resume => setTimeout(resume, 1000));  // a scheduler that had only stalled is heard by then
      if (answer && isLost && (await ask(location.href))?.ok && isLost) return location.reload();
    }
    isWatching = false;
  }
</script>
""".replace("LOST_MILLISECONDS", str(LOST_MILLISECONDS))
