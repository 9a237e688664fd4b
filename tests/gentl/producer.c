/* A GenTL producer for tests: two cameras that serve prepared frames, with fault injection.
 *
 * It has no threads. On each call from the consumer, it simulates the events since the previous call.
 * The cameras' state is in a file that bench.py also maps, so a test can change it while rtdic runs.
 * The numbers of commands, data types and errors are those of the GenTL standard.
 */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    OK = 0, NOT_IMPLEMENTED = -1003, ACCESS_DENIED = -1005, INVALID_ID = -1007, INVALID_PARAMETER = -1009,
    IO_ERROR = -1010, TIMEOUT = -1011, NOT_AVAILABLE = -1014, BUFFER_TOO_SMALL = -1016
};
enum { STRING = 1, INT32 = 5, UINT32 = 6, UINT64 = 8, PTR = 10, BOOL8 = 11, SIZET = 12 };
enum { ACCESS_READWRITE = 1, ACCESS_BUSY = 4 };
enum { EVENT_NEW_BUFFER = 1 };

/* The outcomes of a trigger. */
enum {
    DELIVERED,
    LOST,       /* the frame takes an id, but is not delivered */
    IGNORED,    /* there is no exposure, and the frame id does not advance */
    INCOMPLETE, /* half of the buffer is filled, and it is flagged as incomplete */
    LATE,       /* after a software trigger, the frame is delivered late_delay later than usual */
    TRUNCATED   /* half of the buffer is filled, but it is not flagged */
};
enum { UNCONNECTED, GENERATOR, LEADER_OUTPUT }; /* what a trigger input is connected to */
enum { SOURCE_SOFTWARE, SOURCE_LINE };
enum { OUTCOME_COUNT = 1024, QUEUE_CAPACITY = 256 };

/* bench.py mirrors the structs Camera and Bench. Times are in seconds, unless the name has a unit. */
typedef struct {
    /* Registers, which the camera's XML exposes as features. */
    int64_t width, height, offset_x, offset_y, pixel_format, payload_size, acquiring;
    int64_t trigger_selector, trigger_mode, burst_trigger_mode, trigger_source, trigger_software;
    int64_t latch, latched_ticks, tick_rate, ptp_enabled, ptp_status, line_source, gamma;
    double exposure_us, gain, frame_rate;

    /* Controls and counters for tests. */
    int64_t unplugged, in_use, trigger_input;
    int64_t first_id, last_id; /* the id after last_id is 1. If last_id is 0, ids do not wrap around */
    int64_t timestamps_in_ns;  /* whether buffers have timestamps in ns, not in ticks */
    int64_t trigger_count;     /* software triggers received */
    int64_t incomplete_count;  /* INCOMPLETE buffers delivered */
    double clock_offset, drift;
    double latency;                  /* from an exposure to the delivery of its buffer */
    double exposure_delay;           /* from a trigger of the generator to the exposure */
    uint8_t outcomes[OUTCOME_COUNT]; /* by trigger index, cyclically */
} Camera;

typedef struct {
    double start_time, period; /* of the trigger generator, on the monotonic clock */
    double late_delay;
    int64_t width, height, padding, frame_bytes, scene_count;
    int64_t triggered_scene; /* advances with each software trigger of the first camera */
    Camera cameras[2];
    uint8_t pixels[]; /* indexed by scene, camera and byte */
} Bench;

typedef struct {
    uint8_t *memory;
    size_t size, filled_size;
    void *user_data;
    uint64_t frame_id, timestamp;
    int64_t scene;
    int outcome;
} Buffer;

typedef struct {
    Buffer *items[QUEUE_CAPACITY];
    size_t head, tail;
} Queue;

typedef struct {
    double time;
    int64_t scene;
    int outcome;
} Exposure;

/* A GenTL handle. Only the handle of a remote device has registers. */
typedef struct {
    int view;
    const char *name;
} Module;

/* The state of an open camera that is private to this process. */
typedef struct {
    Module device, remote_device, stream, event;
    int is_disconnected; /* as with real producers, it stays set after the camera is plugged in again */
    uint64_t next_frame_id;
    int64_t next_trigger_index; /* of the generator */
    Queue input, output;
    Exposure pending[QUEUE_CAPACITY]; /* software-triggered exposures that are not yet delivered */
    size_t pending_head, pending_tail;
} Connection;

static const char *SERIALS[] = {"L100", "R200"};

static Bench *bench;
static size_t bench_size;
static Connection connections[2];
static Module system_module = {-1, "TLPort"};
static Module interface_module = {-1, "InterfacePort"};
static int listed_views[2];
static int listed_count;

/* The camera simulation */

static double get_monotonic_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

static int get_view(void *handle) { return ((Module *)handle)->view; }

static int find_view(const char *serial) {
    for (int view = 0; view < 2; view++)
        if (strcmp(serial, SERIALS[view]) == 0) return view;
    return -1;
}

static void push_buffer(Queue *queue, Buffer *buffer) { queue->items[queue->tail++ % QUEUE_CAPACITY] = buffer; }

static Buffer *pop_buffer(Queue *queue) {
    return queue->head == queue->tail ? NULL : queue->items[queue->head++ % QUEUE_CAPACITY];
}

static void clear_queue(Queue *queue) { queue->head = queue->tail; }

static int detect_disconnection(int view) {
    if (bench->cameras[view].unplugged) connections[view].is_disconnected = 1;
    return connections[view].is_disconnected;
}

static uint64_t convert_to_ticks(Camera *camera, double time) {
    double elapsed = (time - bench->start_time) * (1 + camera->drift);
    return (uint64_t)(camera->clock_offset * camera->tick_rate) + (uint64_t)(elapsed * camera->tick_rate);
}

static int is_cropped(Camera *camera) { return camera->width != bench->width || camera->height != bench->height; }

/* Cropping supports only Mono8. */
static size_t get_payload_size(Camera *camera) {
    return is_cropped(camera) ? camera->width * camera->height : bench->frame_bytes;
}

static void deliver_exposure(int view, Exposure exposure) {
    Camera *camera = &bench->cameras[view];
    Connection *connection = &connections[view];
    if (exposure.outcome == IGNORED) return;
    uint64_t frame_id = connection->next_frame_id;
    int is_last_id = camera->last_id && frame_id == (uint64_t)camera->last_id;
    connection->next_frame_id = is_last_id ? 1 : frame_id + 1;
    if (exposure.outcome == LOST) return;
    Buffer *buffer = pop_buffer(&connection->input);
    if (!buffer) return;
    buffer->frame_id = frame_id;
    buffer->scene = exposure.scene;
    buffer->outcome = exposure.outcome;
    buffer->timestamp = convert_to_ticks(camera, exposure.time);
    if (camera->timestamps_in_ns) buffer->timestamp *= 1000000000 / camera->tick_rate;
    push_buffer(&connection->output, buffer);
}

/* A free-running camera and a hardware-triggered camera both expose at the generator's times. */
static int is_driven_by_generator(Camera *camera) {
    if (camera->burst_trigger_mode) return 0;
    if (!camera->trigger_mode) return 1;
    int has_signal = camera->trigger_input == GENERATOR ||
                     (camera->trigger_input == LEADER_OUTPUT && bench->cameras[0].line_source);
    return camera->trigger_source == SOURCE_LINE && has_signal;
}

/* Deliver all exposures that have become due since the previous call. */
static void advance_simulation(int view) {
    Camera *camera = &bench->cameras[view];
    Connection *connection = &connections[view];
    if (detect_disconnection(view) || !camera->acquiring) return;
    double now = get_monotonic_time();
    for (; connection->pending_head != connection->pending_tail; connection->pending_head++) {
        Exposure exposure = connection->pending[connection->pending_head % QUEUE_CAPACITY];
        double extra_delay = exposure.outcome == LATE ? bench->late_delay : 0;
        if (exposure.time + camera->latency + extra_delay > now) break;
        deliver_exposure(view, exposure);
    }
    int is_exposing = is_driven_by_generator(camera);
    for (;; connection->next_trigger_index++) {
        int64_t index = connection->next_trigger_index;
        double time = bench->start_time + index * bench->period + camera->exposure_delay;
        if (time + camera->latency > now) break;
        if (is_exposing) deliver_exposure(view, (Exposure){time, index, camera->outcomes[index % OUTCOME_COUNT]});
    }
}

static void restart_acquisition(int view) {
    Camera *camera = &bench->cameras[view];
    Connection *connection = &connections[view];
    double elapsed = get_monotonic_time() - bench->start_time - camera->exposure_delay;
    connection->next_frame_id = camera->first_id;
    connection->pending_head = connection->pending_tail;
    connection->next_trigger_index = (int64_t)(elapsed / bench->period) + 1;
}

static void handle_software_trigger(int view) {
    Camera *camera = &bench->cameras[view];
    Connection *connection = &connections[view];
    int is_armed = camera->acquiring && camera->trigger_mode && !camera->burst_trigger_mode;
    if (!is_armed || camera->trigger_source != SOURCE_SOFTWARE) return;
    if (view == 0) bench->triggered_scene++;
    int outcome = camera->outcomes[camera->trigger_count++ % OUTCOME_COUNT];
    Exposure exposure = {get_monotonic_time(), bench->triggered_scene, outcome};
    connection->pending[connection->pending_tail++ % QUEUE_CAPACITY] = exposure;
}

static void fill_buffer(int view, Buffer *buffer) {
    Camera *camera = &bench->cameras[view];
    uint8_t *frame = bench->pixels + (buffer->scene % bench->scene_count * 2 + view) * bench->frame_bytes;
    buffer->filled_size = get_payload_size(camera);
    if (buffer->outcome == INCOMPLETE || buffer->outcome == TRUNCATED) buffer->filled_size /= 2;
    if (buffer->outcome == INCOMPLETE) camera->incomplete_count++;
    if (!is_cropped(camera)) {
        memcpy(buffer->memory, frame, buffer->filled_size);
        return;
    }
    for (size_t row = 0; row < buffer->filled_size / camera->width; row++) {
        uint8_t *line = frame + (row + camera->offset_y) * bench->width + camera->offset_x;
        memcpy(buffer->memory + row * camera->width, line, camera->width);
    }
}

/* TriggerMode refers to one of two registers, according to TriggerSelector. */
static void *get_register(Camera *camera, uint64_t address) {
    void *target = (char *)camera + address;
    return target == &camera->trigger_mode && camera->trigger_selector ? &camera->burst_trigger_mode : target;
}

/* Responses to GenTL's info queries */

static int write_info(int32_t *type, void *out, size_t *size, int value_type, const void *value, size_t length) {
    if (type) *type = value_type;
    if (out && *size < length) return BUFFER_TOO_SMALL;
    if (out) memcpy(out, value, length);
    *size = length;
    return OK;
}

static int write_string(char *out, size_t *size, const char *value) {
    return write_info(NULL, out, size, STRING, value, strlen(value) + 1);
}

static size_t get_type_size(int value_type) {
    if (value_type == BOOL8) return 1;
    return value_type == INT32 || value_type == UINT32 ? 4 : 8;
}

#define INFO_PARAMETERS int32_t command, int32_t *type, void *out, size_t *size
#define INFO_ARGUMENTS command, type, out, size
#define WRITE_TEXT(value) write_info(type, out, size, STRING, value, strlen(value) + 1)
#define WRITE_NUMBER(value_type, value) \
    write_info(type, out, size, value_type, &(uint64_t){value}, get_type_size(value_type))

/* The library and the system module */

int GCInitLib(void) {
    static double previous_start_time;
    char path[4096];
    struct stat status;
    snprintf(path, sizeof path, "%s/bench", getenv("RTDIC_TEST_BENCH"));
    int file = open(path, O_RDWR);
    if (file < 0 || fstat(file, &status)) return IO_ERROR;
    bench_size = status.st_size;
    bench = mmap(NULL, bench_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (previous_start_time != bench->start_time) { /* a new bench has new cameras */
        previous_start_time = bench->start_time;
        memset(connections, 0, sizeof connections);
    }
    return OK;
}

int GCCloseLib(void) { return munmap(bench, bench_size); }

int GCGetLastError(int32_t *code, char *out, size_t *size) {
    *code = IO_ERROR;
    return write_string(out, size, "No response");
}

int GCGetInfo(INFO_PARAMETERS) {
    switch (command) {
    case 4: return WRITE_TEXT("Custom");    /* TLTYPE */
    case 8: return WRITE_NUMBER(INT32, 0);  /* CHAR_ENCODING */
    case 9: return WRITE_NUMBER(UINT32, 1); /* GENTL_VER_MAJOR */
    default: return command < 8 ? WRITE_TEXT("Bench") : WRITE_NUMBER(UINT32, 5); /* names; GENTL_VER_MINOR */
    }
}

int TLOpen(void **handle) {
    *handle = &system_module;
    return OK;
}

int TLClose(void *handle) { return OK; }
int TLGetInfo(void *handle, INFO_PARAMETERS) { return GCGetInfo(INFO_ARGUMENTS); }

int TLUpdateInterfaceList(void *handle, uint8_t *has_changed, uint64_t timeout) {
    if (has_changed) *has_changed = 1;
    return OK;
}

int TLGetNumInterfaces(void *handle, uint32_t *count) {
    *count = 1;
    return OK;
}

int TLGetInterfaceID(void *handle, uint32_t index, char *out, size_t *size) {
    return write_string(out, size, "Bench");
}

int TLOpenInterface(void *handle, const char *id, void **interface) {
    *interface = &interface_module;
    return OK;
}

/* The interface and device modules */

int IFGetInfo(void *handle, INFO_PARAMETERS) { return WRITE_TEXT(command == 2 /* TLTYPE */ ? "Custom" : "Bench"); }
int TLGetInterfaceInfo(void *handle, const char *id, INFO_PARAMETERS) { return IFGetInfo(handle, INFO_ARGUMENTS); }
int IFClose(void *handle) { return OK; }

int IFUpdateDeviceList(void *handle, uint8_t *has_changed, uint64_t timeout) {
    listed_count = 0;
    for (int view = 1; view >= 0; view--) /* reversed, so that the consumer cannot rely on the order */
        if (!bench->cameras[view].unplugged) listed_views[listed_count++] = view;
    if (has_changed) *has_changed = 1;
    return OK;
}

int IFGetNumDevices(void *handle, uint32_t *count) {
    *count = listed_count;
    return OK;
}

int IFGetDeviceID(void *handle, uint32_t index, char *out, size_t *size) {
    return write_string(out, size, SERIALS[listed_views[index]]);
}

static int write_device_info(int view, INFO_PARAMETERS) {
    switch (command) {
    case 0: case 4: case 7: return WRITE_TEXT(SERIALS[view]); /* ID, DISPLAYNAME, SERIAL_NUMBER */
    case 1: return WRITE_TEXT("Bench");                       /* VENDOR */
    case 2: return WRITE_TEXT("[bold]Simulated");             /* MODEL, which must not be shown as markup */
    case 3: return WRITE_TEXT("Custom");                      /* TLTYPE */
    case 5: return WRITE_NUMBER(INT32, bench->cameras[view].in_use ? ACCESS_BUSY : ACCESS_READWRITE);
    default: return NOT_AVAILABLE;
    }
}

int IFGetDeviceInfo(void *handle, const char *id, INFO_PARAMETERS) {
    int view = find_view(id);
    return view < 0 ? INVALID_ID : write_device_info(view, INFO_ARGUMENTS);
}

int IFOpenDevice(void *handle, const char *id, int32_t access, void **device) {
    int view = find_view(id);
    if (view < 0 || bench->cameras[view].in_use) return ACCESS_DENIED;
    int was_disconnected = connections[view].is_disconnected;
    connections[view] = (Connection){
        .device = {view, "DevicePort"},
        .remote_device = {view, "Device"},
        .stream = {view, "StreamPort"},
        .event = {view, ""},
        .is_disconnected = was_disconnected,
    };
    bench->cameras[view].acquiring = 0;
    *device = &connections[view].device;
    return OK;
}

int DevGetInfo(void *handle, INFO_PARAMETERS) { return write_device_info(get_view(handle), INFO_ARGUMENTS); }
int DevClose(void *handle) { return OK; }

int DevGetPort(void *handle, void **port) {
    *port = &connections[get_view(handle)].remote_device;
    return OK;
}

int DevGetNumDataStreams(void *handle, uint32_t *count) {
    *count = 1;
    return OK;
}

int DevGetDataStreamID(void *handle, uint32_t index, char *out, size_t *size) {
    return write_string(out, size, "Stream");
}

int DevOpenDataStream(void *handle, const char *id, void **stream) {
    *stream = &connections[get_view(handle)].stream;
    return OK;
}

/* Ports */

int GCGetPortInfo(void *port, INFO_PARAMETERS) {
    switch (command) {
    case 5: case 7: case 8: return WRITE_NUMBER(BOOL8, 1);  /* LITTLE_ENDIAN, ACCESS_READ, ACCESS_WRITE */
    case 6: case 9: case 10: return WRITE_NUMBER(BOOL8, 0); /* BIG_ENDIAN, ACCESS_NA, ACCESS_NI */
    default: return WRITE_TEXT(((Module *)port)->name);
    }
}

int GCGetNumPortURLs(void *port, uint32_t *count) {
    *count = 1;
    return OK;
}

int GCGetPortURLInfo(void *port, uint32_t index, INFO_PARAMETERS) {
    char url[4096];
    const char *file_stem = strcmp(((Module *)port)->name, "Device") == 0 ? "camera" : "module";
    snprintf(url, sizeof url, "file://%s/%s.xml", getenv("RTDIC_TEST_BENCH"), file_stem);
    return command == 0 /* URL */ ? WRITE_TEXT(url) : NOT_AVAILABLE;
}

int GCGetPortURL(void *port, char *out, size_t *size) { return GCGetPortURLInfo(port, 0, 0, NULL, out, size); }

int GCReadPort(void *port, uint64_t address, void *out, size_t *size) {
    int view = get_view(port);
    Camera *camera = &bench->cameras[view];
    if (detect_disconnection(view)) return IO_ERROR;
    camera->payload_size = get_payload_size(camera);
    memcpy(out, get_register(camera, address), *size);
    return OK;
}

int GCWritePort(void *port, uint64_t address, const void *value, size_t *size) {
    int view = get_view(port);
    Camera *camera = &bench->cameras[view];
    if (detect_disconnection(view)) return IO_ERROR;
    advance_simulation(view);
    void *target = get_register(camera, address);
    memcpy(target, value, *size);
    /* A sensor rounds the exposure time to whole line periods. */
    if (target == &camera->exposure_us) camera->exposure_us = 8 * (int64_t)(camera->exposure_us / 8);
    if (target == &camera->gamma) camera->gamma &= ~1; /* a constraint that the XML does not state */
    if (target == &camera->latch) camera->latched_ticks = convert_to_ticks(camera, get_monotonic_time());
    if (target == &camera->acquiring) restart_acquisition(view);
    if (target == &camera->trigger_software) handle_software_trigger(view);
    return OK;
}

/* Events */

int GCRegisterEvent(void *source, int32_t event_type, void **event) {
    if (event_type != EVENT_NEW_BUFFER) return NOT_IMPLEMENTED;
    *event = &connections[get_view(source)].event;
    return OK;
}

int GCUnregisterEvent(void *source, int32_t event_type) { return OK; }
int EventKill(void *event) { return OK; }

int EventGetInfo(void *event, INFO_PARAMETERS) {
    switch (command) {
    case 0: return WRITE_NUMBER(INT32, EVENT_NEW_BUFFER);    /* EVENT_TYPE */
    case 1: case 2: return WRITE_NUMBER(SIZET, 0);           /* NUM_IN_QUEUE, NUM_FIRED */
    default: return WRITE_NUMBER(SIZET, 2 * sizeof(void *)); /* SIZE_MAX, INFO_DATA_SIZE_MAX */
    }
}

int EventFlush(void *event) {
    clear_queue(&connections[get_view(event)].output);
    return OK;
}

int EventGetData(void *event, void *out, size_t *size, uint64_t timeout_ms) {
    int view = get_view(event);
    double deadline = get_monotonic_time() + 1e-3 * timeout_ms;
    for (;;) {
        advance_simulation(view);
        Buffer *buffer = pop_buffer(&connections[view].output);
        if (buffer) {
            fill_buffer(view, buffer);
            void *event_data[] = {buffer, buffer->user_data};
            return write_info(NULL, out, size, PTR, event_data, sizeof event_data);
        }
        if (get_monotonic_time() >= deadline) return TIMEOUT;
        usleep(100);
    }
}

/* Data streams and buffers */

int DSClose(void *stream) { return OK; }
int DSStartAcquisition(void *stream, int32_t flags, uint64_t count) { return OK; }
int DSStopAcquisition(void *stream, int32_t flags) { return OK; }

int DSGetInfo(void *stream, INFO_PARAMETERS) {
    switch (command) {
    case 0: return WRITE_TEXT("Stream");    /* ID */
    case 9: return WRITE_NUMBER(BOOL8, 0);  /* DEFINES_PAYLOADSIZE */
    case 10: return WRITE_TEXT("Custom");   /* TLTYPE */
    case 12: return WRITE_NUMBER(SIZET, 1); /* BUF_ANNOUNCE_MIN */
    default: return NOT_AVAILABLE;
    }
}

int DSAnnounceBuffer(void *stream, void *memory, size_t size, void *user_data, void **handle) {
    if (size < get_payload_size(&bench->cameras[get_view(stream)])) return INVALID_PARAMETER;
    Buffer *buffer = malloc(sizeof(Buffer));
    *buffer = (Buffer){.memory = memory, .size = size, .user_data = user_data};
    *handle = buffer;
    return OK;
}

int DSRevokeBuffer(void *stream, void *handle, void **memory, void **user_data) {
    Buffer *buffer = handle;
    if (memory) *memory = buffer->memory;
    if (user_data) *user_data = buffer->user_data;
    free(buffer);
    return OK;
}

int DSQueueBuffer(void *stream, void *handle) {
    Buffer *buffer = handle;
    advance_simulation(get_view(stream));
    /* Corrupt the data, so that a test fails if the consumer reads a buffer after queueing it. */
    for (size_t offset = 0; offset < buffer->size; offset += 4096) buffer->memory[offset] ^= 0xff;
    push_buffer(&connections[get_view(stream)].input, buffer);
    return OK;
}

int DSFlushQueue(void *stream, int32_t operation) {
    Connection *connection = &connections[get_view(stream)];
    clear_queue(&connection->input);
    clear_queue(&connection->output);
    return OK;
}

int DSGetBufferInfo(void *stream, void *handle, INFO_PARAMETERS) {
    Camera *camera = &bench->cameras[get_view(stream)];
    Buffer *buffer = handle;
    switch (command) {
    case 0: return WRITE_NUMBER(PTR, (uintptr_t)buffer->memory);       /* BASE */
    case 1: return WRITE_NUMBER(SIZET, buffer->size);                  /* SIZE */
    case 2: return WRITE_NUMBER(PTR, (uintptr_t)buffer->user_data);    /* USER_PTR */
    case 3: return WRITE_NUMBER(UINT64, buffer->timestamp);            /* TIMESTAMP */
    case 7: return WRITE_NUMBER(BOOL8, buffer->outcome == INCOMPLETE); /* IS_INCOMPLETE */
    case 8: return WRITE_TEXT("Custom");                               /* TLTYPE */
    case 9: return WRITE_NUMBER(SIZET, buffer->filled_size);           /* SIZE_FILLED */
    case 10: return WRITE_NUMBER(SIZET, camera->width);                /* WIDTH */
    case 11: return WRITE_NUMBER(SIZET, camera->height);               /* HEIGHT */
    case 14: return WRITE_NUMBER(SIZET, bench->padding);               /* XPADDING */
    case 16: return WRITE_NUMBER(UINT64, buffer->frame_id);            /* FRAMEID */
    case 19: return WRITE_NUMBER(SIZET, 1);                            /* PAYLOADTYPE: an image */
    case 20: return WRITE_NUMBER(UINT64, camera->pixel_format);        /* PIXELFORMAT */
    case 21: return WRITE_NUMBER(UINT64, 4);                           /* PIXELFORMAT_NAMESPACE: 32-bit PFNC */
    default: return NOT_AVAILABLE;
    }
}

/* Functions that a producer must export, but that the tests do not use */

#define DEFINE_UNIMPLEMENTED(name) \
    int name(void) { return NOT_IMPLEMENTED; }
DEFINE_UNIMPLEMENTED(EventGetDataInfo)
DEFINE_UNIMPLEMENTED(DSAllocAndAnnounceBuffer)
DEFINE_UNIMPLEMENTED(DSGetBufferID)
DEFINE_UNIMPLEMENTED(GCReadPortStacked)
DEFINE_UNIMPLEMENTED(GCWritePortStacked)
DEFINE_UNIMPLEMENTED(DSGetBufferChunkData)
DEFINE_UNIMPLEMENTED(IFGetParentTL)
DEFINE_UNIMPLEMENTED(DevGetParentIF)
DEFINE_UNIMPLEMENTED(DSGetParentDev)
DEFINE_UNIMPLEMENTED(DSGetNumBufferParts)
DEFINE_UNIMPLEMENTED(DSGetBufferPartInfo)
DEFINE_UNIMPLEMENTED(DSAnnounceCompositeBuffer)
DEFINE_UNIMPLEMENTED(DSGetNumFlows)
DEFINE_UNIMPLEMENTED(DSGetFlowInfo)
DEFINE_UNIMPLEMENTED(DSGetNumBufferSegments)
DEFINE_UNIMPLEMENTED(DSGetBufferSegmentInfo)
