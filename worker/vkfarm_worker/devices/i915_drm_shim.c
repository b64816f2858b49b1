/* This library is preloaded into a process, where it stands in for libdrm's device list and for the i915 kernel driver.
 * ANV then starts, compiles and submits as it would on a card. Nothing is executed, and no real card is opened.
 *
 * VKFARM_I915_CHIP holds the PCI id in hexadecimal, the number of subslices, the execution units in each, and the GiB
 * of video memory. The layouts follow the kernel's stable interface, and are spelled out so that no headers are needed.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static unsigned pci_id, subslices, units_per_subslice, video_gib;

__attribute__((constructor)) static void read_chip(void) {
    const char *chip = getenv("VKFARM_I915_CHIP");
    if (chip) sscanf(chip, "%x %u %u %u", &pci_id, &subslices, &units_per_subslice, &video_gib);
}

/* ---- libdrm ---- */

struct pci_address { uint16_t domain; uint8_t bus, device, function; };
struct pci_identity { uint16_t vendor, device, subvendor, subdevice; uint8_t revision; };
struct drm_device { char **nodes; int node_mask, bus_type; struct pci_address *address; struct pci_identity *identity; };

int drmGetDevice2(int descriptor, uint32_t flags, struct drm_device **found) {
    /* /dev/zero serves as the render node: anyone may open it, and mapping it gives each buffer fresh memory. */
    static char *nodes[] = {"/dev/zero", "", "/dev/zero"};
    static struct pci_address address = {.device = 2};
    static struct pci_identity identity = {.vendor = 0x8086, .revision = 8};
    static struct drm_device device = {nodes, 1 << 2, 0, &address, &identity};
    identity.device = pci_id;
    *found = &device;
    return 0;
}

int drmGetDevices2(uint32_t flags, struct drm_device **found, int room) {
    if (found && room > 0) drmGetDevice2(-1, flags, found);
    return 1;
}

void drmFreeDevice(struct drm_device **device) {}
void drmFreeDevices(struct drm_device **devices, int count) {}

/* ---- the kernel ---- */

enum request {
    VERSION = 0x00, GET_CAP = 0x0c, PRIME_HANDLE_TO_FD = 0x2d, SYNCOBJ_CREATE = 0xbf,
    GETPARAM = 0x46, GEM_CREATE = 0x5b, GEM_GET_APERTURE = 0x63, GEM_MMAP_OFFSET = 0x64, CONTEXT_CREATE = 0x6d,
    GEM_USERPTR = 0x73, CONTEXT_GETPARAM = 0x74, QUERY = 0x79, VM_CREATE = 0x7a, GEM_CREATE_EXT = 0x7c,
};
enum parameter { CHIPSET_ID = 4, EU_TOTAL = 34, MMAP_GTT_VERSION = 40, TIMESTAMP_FREQUENCY = 51, PERF_REVISION = 54 };
enum query { TOPOLOGY = 1, ENGINES = 2, MEMORY_REGIONS = 4, GEOMETRY_SUBSLICES = 6 };
enum { CONTEXT_GTT_SIZE = 3, RENDER_ENGINE = 0 };

struct text { size_t length; char *characters; };
struct version { int major, minor, patch; struct text name, date, description; };
struct getparam { int32_t parameter, *value; };
struct query_item { uint64_t query; int32_t length; uint32_t flags; uint64_t address; };
struct query_list { uint32_t count, flags; uint64_t address; };
struct topology {
    uint16_t flags, slices, subslices, units, subslice_offset, subslice_stride, unit_offset, unit_stride;
    uint8_t masks[256];
};
struct engines { uint32_t count, reserved[3]; struct { uint16_t class, instance; uint8_t rest[52]; } engine; };
struct regions {
    uint32_t count, reserved[3];
    struct { uint16_t class, instance; uint32_t reserved; uint64_t size, free, visible, visible_free, rest[6]; } region[2];
};

static void give_text(struct text *text, const char *value) {
    if (text->characters) strncpy(text->characters, value, text->length);
    text->length = strlen(value);
}

static int32_t parameter_value(enum parameter parameter) {
    switch (parameter) {
    case CHIPSET_ID: return pci_id;
    case EU_TOTAL: return subslices * units_per_subslice;
    case MMAP_GTT_VERSION: return 4;
    case TIMESTAMP_FREQUENCY: return 19200000;
    case PERF_REVISION: return 0;
    }
    return 1; /* The others ask whether the kernel has a feature. */
}

static void set_bits(uint8_t *mask, unsigned count) {
    for (unsigned bit = 0; bit < count; bit++) mask[bit / 8] |= 1 << bit % 8;
}

/* A caller asks twice: first for the length, with no room, and then for the content. */
static void give(struct query_item *item, const void *content, int32_t length) {
    if (item->length >= length) memcpy((void *)(uintptr_t)item->address, content, length);
    item->length = length;
}

static void answer_query(struct query_item *item) {
    if (item->query == TOPOLOGY || item->query == GEOMETRY_SUBSLICES) {
        const uint16_t stride = (subslices + 7) / 8, unit_stride = (units_per_subslice + 7) / 8;
        struct topology topology = {0, 1, subslices, units_per_subslice, 1, stride, 1 + stride, unit_stride, {1}};
        set_bits(topology.masks + 1, subslices);
        for (unsigned subslice = 0; subslice < subslices; subslice++) {
            set_bits(topology.masks + topology.unit_offset + subslice * unit_stride, units_per_subslice);
        }
        give(item, &topology, sizeof topology);
    } else if (item->query == ENGINES) {
        const struct engines engines = {.count = 1, .engine = {.class = RENDER_ENGINE}};
        give(item, &engines, sizeof engines);
    } else if (item->query == MEMORY_REGIONS) {
        const uint64_t system = 16ull << 30, video = (uint64_t)video_gib << 30;
        const struct regions regions = {
            .count = video ? 2 : 1,
            .region = {{0, 0, 0, system, system, system, system}, {1, 0, 0, video, video, video, video}},
        };
        give(item, &regions, sizeof regions);
    } else {
        item->length = -EINVAL;
    }
}

static int answer(enum request request, void *argument) {
    static _Atomic uint32_t handles;
    uint32_t *words = argument;
    uint64_t *quads = argument;
    switch (request) {
    case VERSION: {
        struct version *version = argument;
        version->major = 1, version->minor = 6;
        give_text(&version->name, "i915");
        give_text(&version->date, "0");
        give_text(&version->description, "no card");
        break;
    }
    case GETPARAM: {
        struct getparam *getparam = argument;
        *getparam->value = parameter_value(getparam->parameter);
        break;
    }
    case QUERY: {
        struct query_list *list = argument;
        struct query_item *items = (void *)(uintptr_t)list->address;
        for (uint32_t index = 0; index < list->count; index++) answer_query(items + index);
        break;
    }
    case GET_CAP: quads[1] = 1; break;
    case GEM_GET_APERTURE: quads[0] = 1ull << 32; break;
    case GEM_MMAP_OFFSET: quads[1] = 0; break;
    case CONTEXT_GETPARAM: quads[2] = quads[1] == CONTEXT_GTT_SIZE ? 1ull << 48 : 0; break;
    case SYNCOBJ_CREATE: case CONTEXT_CREATE: words[0] = ++handles; break;
    case GEM_CREATE: case GEM_CREATE_EXT: words[2] = ++handles; break;
    case VM_CREATE: words[3] = ++handles; break;
    case GEM_USERPTR: words[5] = ++handles; break;
    case PRIME_HANDLE_TO_FD: errno = EINVAL; return -1;
    }
    return 0; /* All else, such as submitting and waiting, succeeds at once. */
}

int ioctl(int descriptor, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    return _IOC_TYPE(request) == 'd' ? answer(_IOC_NR(request), argument) : syscall(SYS_ioctl, descriptor, request, argument);
}
