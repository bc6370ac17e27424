import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@asynccontextmanager
async def chromium():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])
        try:
            yield browser
        finally:
            await browser.close()


async def sign_in(page, url, key="operator-key"):
    await page.goto(url)
    await page.get_by_label("API key or token").fill(key)
    await page.keyboard.press("Enter")
    await page.locator("#live").wait_for()
