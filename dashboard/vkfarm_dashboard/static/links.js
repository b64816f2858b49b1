// Follows the dashboard's own links without loading Streamlit again: it redraws on `popstate`, from the URL.
if (!window.vkfarmLinks) {
  window.vkfarmLinks = true;
  document.addEventListener("click", (event) => {
    const link = event.target.closest(".vk a[href]");
    if (!link || event.button || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    history.pushState({}, "", link.href);
    window.dispatchEvent(new PopStateEvent("popstate"));
  });
}
