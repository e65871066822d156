"""Replacing a node: the new one is built at a staging place, and the old one stays whole until that is done.

A folder is staged beside the node, and swapped in by renames. In any other store the new node is staged
inside the old one, and its keys are copied once the old ones are deleted.

A staging place gets a new name and a marker before anything else. The marker goes before anything else in it
does, and is never stored again. So a place with its marker has lost nothing, and no other is published or
resumed, whoever else is writing to it.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Awaitable, Callable, Collection

from zarr.abc.atomic import Update, check_leases, fenced_by
from zarr.abc.buffer import Buffer
from zarr.engine import freshness
from zarr.engine.changes import changes
from zarr.errors import WriteConflictError
from zarr.metadata import GroupMetadata
from zarr.nodes.hierarchy.consolidated import forget_consolidated
from zarr.nodes.hierarchy.stored import read_metadata, recovery_advice
from zarr.nodes.paths import SITE, STAGED, STAGED_COPY, is_link, local_folder, swappable_folder, takes_any_key
from zarr.nodes.replacing.filling import Fill, copy_in_place, copy_keys, fill_in_place, taken
from zarr.nodes.replacing.removal import delete_keys, holds_node
from zarr.nodes.replacing.unfinished import REMOVAL, mark, unmark
from zarr.runtime.concurrent import uninterrupted
from zarr.runtime.driver import collect, offload
from zarr.storage.address import direct_local_store
from zarr.storage.local import posix, swap
from zarr.storage.local.store import LocalStore, access_of
from zarr.storage.local.syncing import resolve_fsync, sync_tree
from zarr.storage.path import RECORD, StorePath

# Added to a node's name, for the key whose lock keeps out others who replace the node. It is never stored.
_LOCK = ".zarr-replacing"


async def build_node(
    place: StorePath,
    fill: Fill,
    own: Collection[str],
    announce: Callable[[], Awaitable[None]],
    *,
    overwrite: bool,
    in_the_way: bool,
) -> None:
    """Store a node with its values, so that the place never holds a part of it.

    Args:
        place: Where the node goes.
        fill: Stores the node at the place that it is given.
        own: As for `fill_in_place`.
        announce: Brings consolidated metadata up to date.
        overwrite: Whether a node that is there at the end is replaced, or is an error.
        in_the_way: Whether there is a node now.
    """
    folder = swappable_folder(place)
    # A folder that exists stays, since it may hold other files or have settings of its own.
    if not in_the_way and (folder is None or os.path.lexists(folder)):
        await fill_in_place(place, fill, own)
        return await announce()

    async def publish(staging: Staging) -> None:
        try:
            await staging.publish(overwrite=overwrite)
            with fenced_by(None):
                await announce()
        except BaseException:
            # The call may have been stopped just after the swap.
            with contextlib.suppress(Exception), fenced_by(None):
                await announce()
            raise

    async def build() -> None:
        staging = Staging(place, folder)
        try:
            await staging.begin()
            # Nobody else writes to the staging place, so a lost lease matters only when it is published.
            with fenced_by(None):
                await fill(staging.site)
            await publish(staging)
        except OSError:
            check_leases()  # The next holder of a lost lease deletes the site.
            raise
        finally:
            await staging.discard()

    await exclusively(place, folder, build)


async def exclusively(place: StorePath, folder: str | None, work: Callable[[], Awaitable[None]]) -> None:
    """Do some work while nobody else replaces the node at a place. It starts again if a lease is lost."""

    async def change(old: Buffer | None, _: Update) -> Buffer | None:
        await work()
        return old

    if folder is not None:
        parent, name = os.path.split(folder)
        await LocalStore(parent).update(name + _LOCK, change)
    elif takes_any_key(place):
        await StorePath(place.store, place.path + _LOCK).update(change, exclusive=True)
    else:
        await work()


class Staging:
    """Where the node for a place is built. Making it changes nothing.

    Args:
        place: Where the node goes.
        folder: `swappable_folder(place)`.
        job: A name for work that a later process may resume. Without one, the caller works `exclusively`.

    Attributes:
        can_resume: Whether a later process would get the same site.
    """

    def __init__(self, place: StorePath, folder: str | None, job: str | None = None) -> None:
        self.place, self.folder = place, folder
        self.can_resume, self._is_only_copy = job is not None, False
        # The folder on disk that holds the staging places of this node, unless those are in its store.
        self._area: str | None = None
        if folder is not None:
            self._area = folder + STAGED_COPY if job else swap.temporary_folder(folder + _LOCK)
        elif is_link(place) or not takes_any_key(place):
            self._area = os.path.join(tempfile.gettempdir(), f"zarr-{os.urandom(16).hex()}")
            self.can_resume = False
        self._sites = (
            place / STAGED if self._area is None else StorePath(LocalStore(self._area, fsync="never"))
        )
        self._job, self._is_resumed = job, False
        self._own = self._sites / "-".join(filter(None, [job, os.urandom(8).hex()]))

    @property
    def site(self) -> StorePath:
        """Where the new node is written."""
        return self._own / SITE

    async def resume(self) -> None:
        """Go on at the site of an earlier run of the job, if that has lost nothing. Changes nothing."""
        for name in await collect(self._sites.store.list_dir(self._sites.path)) if self.can_resume else ():
            if name.startswith(f"{self._job}-") and await (self._sites / name / RECORD).exists():
                self._own, self._is_resumed = self._sites / name, True

    async def begin(self) -> None:
        """Get the site ready. Beside a folder, that clears the sites of others, so call it `exclusively`."""
        if self._area is not None:
            await offload(self._make_folders, self._area)
        if not self._is_resumed:
            await (self._own / RECORD).set_bytes(b"{}")

    def _make_folders(self, area: str) -> None:
        if self.folder is None:
            return os.mkdir(area, 0o700)
        # What an earlier process left would take up the space that this one needs.
        with contextlib.suppress(FileNotFoundError):
            for name in set(os.listdir(area)) - {self._own.path}:
                check_leases()
                # Its writer may only be paused, and must not find a part of it to publish.
                swap.move_aside(os.path.join(area, name), aside := os.path.join(area, "abandoned"))
                swap.delete(aside)
        return swap.make_like(os.path.join(area, self.site.path), self.folder)

    async def publish(self, *, overwrite: bool = True) -> None:
        """Put the finished node in its place. Call it `exclusively`, and update consolidated metadata after.

        Raises:
            ContainsArrayError: A node is there, and `overwrite` is False. Or ContainsGroupError.
            FileExistsError: The place holds files, but no node.
            WriteConflictError: Another writer has removed the place meanwhile, and the site with it.
        """
        place, can_swap = self.place, self._withdraw()
        # A second round is for a node that another writer has created or removed just before the rename.
        for _ in range(2):
            if (replaces := await holds_node(place)) and not overwrite:
                raise await taken(place)
            is_intact = await (self._own / RECORD).exists()
            check_leases()
            if not is_intact:
                raise WriteConflictError(f"{place} was removed or replaced while it was written. Try again.")
            if self.folder is None or not can_swap:
                break
            if await self._swap(self.folder, replaces):
                return
        if replaces:
            # Stopping between the old keys and the new ones would leave no node.
            await uninterrupted(self._replace_keys())
        else:
            await copy_in_place(self.site, place)
            await (self._own / RECORD).delete()

    def _withdraw(self) -> bool:
        """Rename a job's site, which a swap leaves with the old node, so that no other run finds it."""
        if self._job is None or self.folder is None:
            return True
        assert self._area is not None
        name = os.urandom(8).hex()
        if not swap.rename(os.path.join(self._area, self._own.path), os.path.join(self._area, name)):
            return False
        self._own, self._job, self.can_resume = self._sites / name, None, False
        # Another run may have saved its progress after this one had finished.
        with contextlib.suppress(FileNotFoundError):
            os.unlink(os.path.join(self._area, self.site.path, RECORD))
        return True

    async def _swap(self, folder: str, replaces: bool) -> bool:
        """Rename the site's folder to `folder`. False, with nothing changed, if the system refuses."""
        store = direct_local_store(self.place.store)
        assert self._area is not None and store is not None
        new, fsync = os.path.join(self._area, self.site.path), resolve_fsync(access_of(store).fsync)
        must_sync = fsync is True or (replaces and not fsync)
        if must_sync:
            await offload(sync_tree, new, fsync)
        if not replaces:
            await freshness.wait_for_handles(self.place)
            done = await offload(swap.rename, new, folder)
        else:
            must_wait = freshness.is_trusted(self.place.store) and not await self._suits_old_handles()
            with changes.removing(self.place):
                done = not must_wait and await offload(swap.exchange, new, folder)
            done = done or await self._swap_in_two_steps(new, folder, must_wait)
        if done and must_sync:
            # Before the old files are deleted, since their blocks may be reused before the rename is stored.
            await offload(posix.sync_folder, os.path.dirname(folder))
        # The old node is moved into the staging folder, which is deleted once consolidated metadata is up to
        # date.
        aside = folder + swap.REPLACED_SUFFIX
        if done and os.path.lexists(aside) and not swap.rename(aside, new + swap.REPLACED_SUFFIX):
            await offload(swap.delete, aside)
        return done

    async def _swap_in_two_steps(self, new: str, folder: str, must_wait: bool) -> bool:
        aside, done = folder + swap.REPLACED_SUFFIX, False
        try:
            with changes.removing(self.place):
                is_free = await offload(swap.move_aside, folder, aside)
            if is_free and must_wait:
                await freshness.wait_for_handles(self.place)
                check_leases()
            done = is_free and await offload(swap.rename, new, folder)
        finally:
            # Not offloaded, since a cancelled call must do it too.
            if not os.path.lexists(folder):
                swap.rename(aside, folder)
        return done

    async def _suits_old_handles(self) -> bool:
        """Whether both nodes are arrays, and a handle of the old one also suits the new one."""
        with contextlib.suppress(ValueError):
            old, new = [await read_metadata(place, None, False) for place in (self.place, self.site)]
            if not (isinstance(old, GroupMetadata | None) or isinstance(new, GroupMetadata | None)):
                return old.same_layout(new) and all(map(int.__ge__, new.shape, old.shape))
        return False

    async def _replace_keys(self) -> None:
        place = self.place
        await forget_consolidated(place, None)
        self._is_only_copy = True
        try:
            was_link = is_link(place)
            await delete_keys(place, keep=self._own.path if self._area is None else None)
            if was_link:
                await mark(place, REMOVAL)
            await freshness.wait_for_handles(place)
            await copy_keys(self.site, place)
        except BaseException as error:
            error.add_note(f"{place} may be gone. {recovery_advice(self.site)}")
            raise
        self._is_only_copy = False
        await unmark(place)
        # The record is deleted under the lock, since another run of the job would publish what is being
        # discarded.
        await (self._own / RECORD).delete()

    async def leave(self) -> None:
        """After a failure: `discard`, unless a later run can resume."""
        with contextlib.suppress(OSError):
            if not (self.can_resume and await (self._own / RECORD).exists()):
                await self.discard()

    async def discard(self) -> None:
        """Delete the site, unless the old node may be gone and the new one is nowhere else."""
        if self._is_only_copy:
            return None
        # A failure here must not hide an earlier one, and the next replacement deletes what is left.
        with contextlib.suppress(OSError), fenced_by(None):
            if self._area is not None:
                await offload(_delete_site, os.path.join(self._area, self._own.path))
                return os.rmdir(self._area)
            await (self._own / RECORD).delete()
            await self._own.delete_dir()
            if (folder := local_folder(self.place / STAGED)) is not None:
                os.rmdir(folder)


def _delete_site(folder: str) -> None:
    # Not through a store, whose lock needs room on the disk.
    with contextlib.suppress(FileNotFoundError):
        os.unlink(os.path.join(folder, RECORD))
    swap.delete(folder)
