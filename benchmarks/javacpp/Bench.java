import java.nio.file.*;
import java.util.*;
import java.util.function.IntConsumer;
import org.bytedeco.javacpp.*;
import org.bytedeco.javacpp.annotation.*;

/** Times JavaCPP on "churn" or on the "small" jobs, printing each name with its samples. */
@Platform(include = "standins.h", compiler = "cpp17")
public class Bench {
    static { Loader.load(); }

    public static class Device extends Pointer {
        public Device() { allocate(); }
        public Device(Pointer p) { super(p); }
        private native void allocate();
    }

    @Name("std::vector<Device*>")
    public static class Devices extends Pointer {
        public Devices() { allocate(); }
        private native void allocate();
        public native long size();
        public native void resize(@Cast("size_t") long n);
        @Index(function = "at") public native Device get(@Cast("size_t") long i);
        public native Devices put(@Cast("size_t") long i, Device value);
    }

    @NoOffset
    public static class Shape extends Pointer {
        public Shape(Pointer p) { super(p); }
        public Shape(long count) { allocateArray(count); }
        private native void allocateArray(long count);
        @Override public Shape position(long position) { return (Shape) super.position(position); }
        public native void Assign(@Cast("const int64_t*") long[] sizes, @Cast("size_t") long rank);
    }

    @NoOffset
    public static class Attrs extends Pointer {
        public Attrs() { allocate(); }
        public Attrs(Pointer p) { super(p); }
        private native void allocate();
        public native @ByVal Attrs Shapes(Shape first, @Cast("size_t") long count);
        public native @ByVal Attrs Capacity(long value);
        public native @ByVal Attrs Container(String text);
        public native @ByVal Attrs SharedName(String text);
    }

    @NoOffset
    public static class Bytes extends Pointer {
        public Bytes(Pointer p) { super(p); }

        /** What the TensorFlow presets do: stage the array, copy it, and attach a deallocator. */
        static Bytes of(byte[] array) {
            try (BytePointer staged = new BytePointer(array)) {
                Bytes bytes = copyBytes(staged, array.length), alias = new Bytes(bytes);
                return bytes.deallocator(() -> deleteBytes(alias));
            }
        }
    }

    static native Bytes copyBytes(@Const Pointer source, @Cast("size_t") long length);
    static native void deleteBytes(Bytes bytes);

    static volatile Object sink;

    static double seconds(IntConsumer job, int loops) {
        long start = System.nanoTime();
        for (int i = 0; i < loops; i++) job.accept(i);
        return (System.nanoTime() - start) / 1e9;
    }

    /** Lets the JIT settle for a second, then takes 15 samples of at least 20 ms. */
    static void time(String name, int per, IntConsumer job) {
        int loops = 1;
        for (long end = System.nanoTime() + 1_000_000_000L; System.nanoTime() < end;)
            if (seconds(job, loops) < 0.02) loops *= 2;
        StringBuilder line = new StringBuilder(name);
        for (int i = 0; i < 15; i++) line.append(" ").append(seconds(job, loops) / loops / per);
        System.out.println(line);
    }

    static void churn() throws Exception {
        System.out.println("churn " + seconds(i -> new BytePointer(64 << 20).fill(1), 200));
        for (String line : Files.readAllLines(Paths.get("/proc/self/status")))
            if (line.startsWith("VmHWM"))
                System.out.println("churn_peak " + Long.parseLong(line.replaceAll("\\D", "")) * 1024);
    }

    public static void main(String[] arguments) throws Exception {
        if (arguments[0].equals("churn")) {
            churn();
            return;
        }
        byte[] kibibyte = new byte[1024];
        FloatPointer floats = new FloatPointer(1000);
        Device[] devices = new Device[1000];
        Arrays.setAll(devices, i -> new Device());
        Device[] backwards = new Device[devices.length];
        Arrays.setAll(backwards, i -> devices[devices.length - 1 - i]);
        Devices vector = new Devices();

        time("close", 1, i -> new BytePointer(64).close());
        time("scope", 1000, i -> {
            try (PointerScope scope = new PointerScope()) {
                for (int j = 0; j < 1000; j++) new BytePointer(64);
            }
        });
        time("buffer", 1, i -> Bytes.of(kibibyte).deallocate());
        time("get", 1000, i -> {
            float sum = 0;
            for (int j = 0; j < 1000; j++) sum += floats.get(j);
            sink = sum;
        });
        time("vector_put", 1, i -> {
            Device[] source = i % 2 == 0 ? backwards : devices;
            if (vector.size() != source.length) vector.resize(source.length);
            for (int j = 0; j < source.length; j++) vector.put(j, source[j]);
        });
        time("vector_get", 1, i -> {
            Device[] copy = new Device[(int) vector.size()];
            for (int j = 0; j < copy.length; j++) copy[j] = vector.get(j);
            sink = copy;
        });
        // Last, since the garbage that it leaves would slow the others.
        time("attrs", 1, i -> {
            Shape shapes = new Shape(2);
            shapes.position(1).Assign(new long[] {3, -1}, 2);
            shapes.position(0).Assign(new long[] {-1}, 1);
            sink = new Attrs().Capacity(8).Container("box").SharedName("name").Shapes(shapes, 2);
        });
    }
}
